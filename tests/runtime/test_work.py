import subprocess
import sys
import textwrap
import threading
import time

import pytest

from matperm._runtime.work import Runner


@pytest.mark.parametrize("workers", [1, 3])
def test_outcomes_keep_their_order_and_chunks_are_drawn_lazily(workers):
    drawn = []

    def chunks():
        for chunk in range(10**9):
            drawn.append(chunk)
            yield chunk

    outcomes = Runner(workers).map(lambda k: time.sleep(0.002 * (k % 3 == 0)) or k, chunks(), "")
    assert [next(outcomes) for _ in range(30)] == list(range(30))
    assert len(drawn) < 50


@pytest.mark.skipif(sys.platform == "win32", reason="sends a POSIX signal")
def test_ctrl_c_while_threads_start_does_not_block_exit():
    script = f"""
    import os, signal, sys, threading, time
    sys.path[:] = {sys.path!r}
    from matperm._runtime.work import Runner

    def start_and_interrupt(thread, start=threading.Thread.start):
        start(thread)
        if thread.name == "matperm_0":
            os.kill(os.getpid(), signal.SIGINT)
            time.sleep(0.2)

    signal.signal(signal.SIGINT, signal.default_int_handler)
    threading.Thread.start = start_and_interrupt
    try:
        list(Runner(2).map(time.sleep, [0.1] * 20, ""))
    except KeyboardInterrupt:
        print("stopped")
    """
    command = [sys.executable, "-c", textwrap.dedent(script)]
    assert subprocess.run(command, capture_output=True, timeout=20).stdout.strip() == b"stopped"


@pytest.mark.parametrize("workers", [1, 2, 5])
def test_parts_of_a_step_come_back_in_order_even_inside_chunks(workers):
    runner = Runner(workers)

    def chunk(first):
        return runner.together(lambda part: first + part, range(7))

    expected = [list(range(first, first + 7)) for first in range(20)]
    assert list(runner.map(chunk, range(20), "chunks")) == expected


def test_parts_of_a_step_run_at_once_and_pass_on_errors():
    both = threading.Barrier(2, timeout=10)
    assert sorted(Runner(2).together(lambda part: both.wait(), range(2))) == [0, 1]
    with pytest.raises(ZeroDivisionError):
        Runner(2).together(lambda part: (both.wait(), 1 / part), [1, 0])


def test_nested_steps_use_as_many_threads_as_were_asked_for():
    runner, seen = Runner(2), set()

    def step():
        return runner.together(lambda _: seen.add(threading.get_ident()) or time.sleep(0.01), "abc")

    assert runner.both(step, lambda: len(step())) == ([None] * 3, 3)
    assert len(seen) == 2
