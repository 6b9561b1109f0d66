"""Long calls into other libraries, which nothing can stop once they have begun."""

import ctypes
import threading
from collections.abc import Callable
from concurrent.futures import Future
from typing import TypeVar

from matperm._kernels.interrupts import outcome_of

Outcome = TypeVar("Outcome")

_thread_state = ctypes.PYFUNCTYPE(ctypes.c_void_p)(("PyThreadState_GetDict", ctypes.pythonapi))
_add_reference = ctypes.PYFUNCTYPE(None, ctypes.c_void_p)(("Py_IncRef", ctypes.pythonapi))
_drop_reference = ctypes.PYFUNCTYPE(None, ctypes.c_void_p)(("Py_DecRef", ctypes.pythonapi))


def detached(function: Callable[[], Outcome]) -> Outcome:
    """Run it on a daemon thread, so that neither Ctrl-C nor the process's exit waits for it.

    It must not return SuperLU's factors: those leak unless the thread that made them frees them
    (SciPy issue 15921).
    """
    future: Future[Outcome] = Future()

    def run() -> None:
        # SciPy's SuperLU lists its memory in the thread's state, which Python clears at exit. One
        # more reference keeps that memory from being freed under a running factorisation.
        state = _thread_state()
        _add_reference(state)
        try:
            future.set_result(function())
        except BaseException as error:
            future.set_exception(error)
        finally:
            _drop_reference(state)

    threading.Thread(target=run, name="matperm-detached", daemon=True).start()
    return outcome_of(future)
