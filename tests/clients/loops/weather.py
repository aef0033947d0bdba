"""What the loops in Python share. Each is run with a client's set-up from the manual, and prints what happened."""

import asyncio
import json
import sys

asked = []


def get_weather(city: str) -> str:
    """Weather in a city."""
    asked.append(city)
    return f"sunny in {city}"


def report(loop):
    exec(sys.argv[1], models := {})

    async def outcome(model, question, stream):
        asked.clear()
        try:
            text = await loop(model, question, stream)
        except Exception as error:
            text = f"failed: {error!r}"
        return {"text": text, "asked": sorted(asked)}

    async def main():
        for api in sorted(models.keys() & {"chat", "responses", "messages"}):
            for question, stream in (("Weather?", False), ("Weather?", True), ("Break off", True)):
                print(json.dumps({"api": api, "question": question} | await outcome(models[api], question, stream)))

    asyncio.run(main())
