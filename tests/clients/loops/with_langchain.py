from langchain_core.messages import HumanMessage, SystemMessage
from langchain_core.tools import tool
from weather import get_weather, report


async def loop(model, question, stream):
    weather = tool(get_weather)
    model, history = model.bind_tools([weather]), [SystemMessage("Be brief."), HumanMessage(question)]
    for _ in range(3):
        first, *rest = [part async for part in model.astream(history)] if stream else [await model.ainvoke(history)]
        answer = sum(rest, first)
        if not answer.tool_calls:
            break
        history += [answer, *map(weather.invoke, answer.tool_calls)]
    return answer.text


report(loop)
