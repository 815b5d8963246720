"""The `gemmloom` command, also run as `python -m gemmloom`."""

import os
import signal
import sys
from typing import NoReturn

from gemmloom._command import COMMAND


def main() -> NoReturn:
    # Python ignores SIGPIPE, and the command would inherit that: `gemmloom configs | head`.
    signal.signal(signal.SIGPIPE, signal.SIG_DFL)
    os.execv(COMMAND, ["gemmloom", *sys.argv[1:]])


if __name__ == "__main__":
    main()
