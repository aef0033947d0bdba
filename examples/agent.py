"""A small agent on the official SDK, with two tools that look at the current folder.

python examples/agent.py "How many lines does the Makefile have?"
"""

import json
import os
import sys
from pathlib import Path

from openai import APIError, OpenAI

MAX_TURNS = 6


def list_files():
    """List the files and folders in the current folder."""
    return "\n".join(sorted(path.name for path in Path().iterdir()))


def count_lines(name):
    """Count the lines of a file in the current folder."""
    if not Path(name).resolve().is_relative_to(Path.cwd()):
        raise ValueError("That is outside the current folder.")
    return f"{name} has {len(Path(name).read_bytes().splitlines())} lines."


def declare(function, **properties):
    schema = {"type": "object", "properties": properties, "required": list(properties), "additionalProperties": False}
    described = {"name": function.__name__, "description": function.__doc__, "parameters": schema, "strict": True}
    return {"type": "function", "function": described}


FUNCTIONS = {function.__name__: function for function in (list_files, count_lines)}
TOOLS = [declare(list_files), declare(count_lines, name={"type": "string", "description": "The file's name"})]


def take_turn(client, model, messages):
    """Prints the answer and its calls as they stream."""
    with client.chat.completions.stream(model=model, messages=messages, tools=TOOLS, temperature=0) as events:
        for event in events:
            for choice in event.chunk.choices if event.type == "chunk" else ():
                print(choice.delta.content or "", end="", flush=True)
                for call in choice.delta.tool_calls or ():
                    print(
                        f"\n-> {call.function.name} " if call.id else "",
                        call.function.arguments,
                        sep="",
                        end="",
                        flush=True,
                    )
        print()
        return events.get_final_completion().choices[0].message


def main(question):
    url = os.environ.get("OPENAI_BASE_URL", "http://127.0.0.1:8400/v1")
    with OpenAI(base_url=url, api_key=os.environ.get("OPENAI_API_KEY", "unused")) as client:
        model = os.environ.get("OPENAI_MODEL") or client.models.list().data[0].id
        messages = [{"role": "user", "content": question}]
        for _ in range(MAX_TURNS):
            messages.append(message := take_turn(client, model, messages))
            if not message.tool_calls:
                return
            for call in message.tool_calls:
                try:
                    result = FUNCTIONS[call.function.name](**json.loads(call.function.arguments))
                except (OSError, ValueError) as error:
                    result = f"Error: {error}"
                print("<-", result.replace("\n", ", "))
                messages.append({"role": "tool", "tool_call_id": call.id, "content": result})


if __name__ == "__main__":
    try:
        main(" ".join(sys.argv[1:]) or "How many lines does README.md have?")
    except APIError as error:
        sys.exit(f"{error.request.url}: {error.message} Is callgate running there?")
