"""Long calls into other libraries, which nothing can stop once they have begun."""

import threading
from collections.abc import Callable
from concurrent.futures import Future
from typing import TypeVar

from matperm._kernels.interrupts import outcome_of

Outcome = TypeVar("Outcome")


def detached(function: Callable[[], Outcome]) -> Outcome:
    """Run it on a daemon thread, so that neither Ctrl-C nor the process's exit waits for it."""
    future: Future[Outcome] = Future()

    def run() -> None:
        try:
            future.set_result(function())
        except BaseException as error:
            future.set_exception(error)

    threading.Thread(target=run, name="matperm-detached", daemon=True).start()
    return outcome_of(future)
