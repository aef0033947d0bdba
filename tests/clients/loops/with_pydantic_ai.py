from pydantic_ai import Agent
from weather import get_weather, report


async def drain(_, events):
    async for _ in events:
        pass


async def loop(model, question, stream):
    agent = Agent(model, instructions="Be brief.", tools=[get_weather])
    return (await agent.run(question, event_stream_handler=drain if stream else None)).output


report(loop)
