"""The cloche command: this process becomes the program that the package holds."""

import os
import signal
import sys

from cloche._library import bundled


def main() -> None:
    program = bundled("bin/cloche")
    if not program:
        sys.exit("cloche: this copy of the package holds no programs; install it with pip")
    # Python ignores these, which the program would inherit.
    for number in signal.SIGPIPE, signal.SIGXFSZ:
        signal.signal(number, signal.SIG_DFL)
    os.execv(program, [program, *sys.argv[1:]])


if __name__ == "__main__":
    main()
