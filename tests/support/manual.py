"""The examples in the manual, so that tests run what users copy."""

import re
from pathlib import Path

ROOT = Path(__file__).parents[2]


def page(name):
    return (ROOT / "docs" / f"{name}.md").read_text(encoding="utf-8")


def set_up(client, url):
    """The lines that point a client at a gateway, whose model is "m"."""
    code = re.search(r"```\w+\n(.*?)```", page("clients").partition(f"## {client}\n")[2], re.DOTALL)[1]
    return code.replace("http://127.0.0.1:8400", url).replace('local"', 'm"')
