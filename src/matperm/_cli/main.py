"""The console script."""

import atexit
import gc
import io
import os
import sys
from collections.abc import Sequence

from matperm._cli.arguments import UsageError, parse
from matperm._cli.terminal import complain


def main(words: Sequence[str] | None = None) -> int:
    """Exit with 0, with 1 if a file failed, with 2 for bad options, or with 130 after Ctrl-C."""
    # Searching Numba's objects for cycles, as it loads and at exit, takes a quarter of a short run.
    gc.set_threshold(100_000)
    atexit.register(gc.freeze)
    for stream in (sys.stdout, sys.stderr):
        if isinstance(stream, io.TextIOWrapper):
            # Windows writes redirected output in a code page, which lacks most scripts.
            stream.reconfigure(
                encoding=None if stream.isatty() else "utf-8", errors="backslashreplace"
            )
    try:
        arguments = parse(sys.argv[1:] if words is None else words)
        from matperm._cli.run import run

        return run(arguments)
    except UsageError as error:
        complain(str(error))
        return 2
    except KeyboardInterrupt:
        complain("interrupted")
        return 130
    except BrokenPipeError:
        # The reader has had enough, as `head` does. Python would try to flush again at exit.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        return 141
