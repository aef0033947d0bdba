"""The entry point. `gateway` and `backends` are common names, so it makes sure that they are callgate's own."""

import sys
from importlib.util import find_spec
from pathlib import Path


def main() -> None:
    home = Path(__file__).parent
    found = (find_spec(name) for name in ("gateway", "backends"))
    if not all(spec and spec.origin and Path(spec.origin).parents[1] == home for spec in found):
        sys.path.insert(0, str(home))
    from gateway.cli import main as command

    command(prog_name="callgate")


if __name__ == "__main__":
    main()
