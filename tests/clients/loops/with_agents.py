from agents import Agent, Runner, function_tool
from weather import get_weather, report


async def loop(model, question, stream):
    agent = Agent(name="forecaster", instructions="Be brief.", model=model, tools=[function_tool(get_weather)])
    if not stream:
        return (await Runner.run(agent, question)).final_output
    result = Runner.run_streamed(agent, question)
    async for _ in result.stream_events():
        pass
    return result.final_output


report(loop)
