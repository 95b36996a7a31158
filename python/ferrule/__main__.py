"""Starts the native `ferrule` command, which a wheel cannot put on PATH beside its libraries."""

import os
import signal
import sys

from ferrule._library import native_path


def main() -> None:
    # Python ignores these, and the command would inherit that.
    for number in (signal.SIGPIPE, signal.SIGXFSZ):
        signal.signal(number, signal.SIG_DFL)
    os.execv(native_path("bin/ferrule"), ["ferrule", *sys.argv[1:]])


if __name__ == "__main__":
    main()
