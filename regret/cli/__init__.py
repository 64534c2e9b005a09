"""The commands: thin callers of the Python API."""

import sys
from typing import NoReturn

from regret import require_own_packages


def main(command: str | None = None) -> NoReturn:
    """Exit with 0 when complete, 1 when steps remain, 2 for bad input and 130 on Ctrl-C."""
    try:
        try:
            require_own_packages()
        except ImportError as error:
            print(error, file=sys.stderr)
            sys.exit(2)
        from regret.cli.commands import regret

        (regret.commands[command] if command else regret).main()
    except KeyboardInterrupt:
        sys.exit(130)
