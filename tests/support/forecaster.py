"""A scripted model for whole tool loops. It writes raw text, and goes by its prompt alone, as a real one does."""

from tests.support.raw import means

THOUGHT, PROSE, ANSWER = "I need the weather.", "Let me look.", "Sunny in both."
CITIES = ["Paris", "São Paulo"]


def forecaster(route):
    calls = [
        f'<tool_call>\n{{"name": "get_weather", "arguments": {{"city": "{city}"}}}}\n</tool_call>' for city in CITIES
    ]

    def model(asked):
        route.is_cut = "Break off" in asked.prompt
        if route.is_cut:
            return means('<tool_call>\n{"name": "get_weather", "arguments": {"city": "Llanfair' + "pwll " * 90)(asked)
        if all(f"sunny in {city}" in asked.prompt for city in CITIES):
            return ANSWER if PROSE in asked.prompt else "My own words are missing from the history."
        return means(f"<think>\n{THOUGHT}\n</think>\n\n{PROSE}\n" + "\n".join(calls))(asked)

    return model
