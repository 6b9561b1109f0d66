"""Ctrl-C during work that runs on other threads, or inside the compiler."""

import threading
from collections.abc import Callable
from concurrent.futures import CancelledError, Future
from typing import Any, TypeVar

import numpy as np

Outcome = TypeVar("Outcome")

_SIGNAL_CHECK_SECONDS = 0.1

_this_thread = threading.local()


class Abandonment:
    """Whether the caller of some work has left. Kernels can read its ``flag``."""

    def __init__(self) -> None:
        self.flag = np.zeros(1, np.int32)

    def set(self) -> None:
        self.flag[0] = True

    def is_set(self) -> bool:
        return bool(self.flag[0])


_NEVER_ABANDONED = Abandonment()


def watching_flag(is_long: bool, kernel: Callable[..., Outcome], *arguments: Any) -> Outcome:
    """Call a kernel that takes a flag as its last argument, and returns early once that is set."""
    if not is_long:
        return kernel(*arguments, _NEVER_ABANDONED.flag)

    def run() -> Outcome:
        outcome = kernel(*arguments, getattr(_this_thread, "abandoned", _NEVER_ABANDONED).flag)
        stop_if_abandoned()
        return outcome

    return interruptibly(run)


def stop_if_abandoned() -> None:
    """End the chunk that this thread is running if its caller has left, as after Ctrl-C.

    Compiled code may call it too, and there it does nothing.
    """
    abandoned = getattr(_this_thread, "abandoned", None)
    if abandoned is not None and abandoned.is_set():
        raise CancelledError


def outcome_of(future: Future[Outcome]) -> Outcome:
    """Wait for it, but look up often: a signal that lands on another thread wakes no waiter."""
    while True:
        stop_if_abandoned()
        try:
            future.exception(_SIGNAL_CHECK_SECONDS)
        except TimeoutError:
            continue
        return future.result()


def run_watching(
    abandoned: Abandonment, function: Callable[..., Outcome], *arguments: Any
) -> Outcome:
    _this_thread.abandoned = abandoned
    return function(*arguments)


def interruptibly(function: Callable[..., Outcome], *arguments: Any) -> Outcome:
    """Run work whose steps may be long, without making Ctrl-C wait. It ends at its next chunk."""
    if threading.current_thread() is not threading.main_thread():
        return function(*arguments)  # Signals reach no other thread.
    future: Future[Outcome] = Future()
    abandoned = Abandonment()

    def run() -> None:
        try:
            future.set_result(run_watching(abandoned, function, *arguments))
        except BaseException as error:
            future.set_exception(error)

    try:
        # No daemon: one still inside a native library could crash the interpreter as it exits.
        threading.Thread(target=run, name="matperm").start()
        return outcome_of(future)
    finally:
        abandoned.set()
