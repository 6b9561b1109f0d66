import os
import platform
import sys
import threading
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import matperm
from tests.environments.every_method import check_every_method


def test_every_method_here():
    check_every_method()


@pytest.mark.skipif(platform.machine().lower() not in ("x86_64", "amd64"), reason="AVX is x86's")
def test_a_generic_cpu_with_no_avx(python):
    script = """
    from numba.core.registry import cpu_target
    from tests.environments.every_method import check_every_method
    check_every_method()
    print(cpu_target.target_context.codegen().magic_tuple()[1:])
    """
    assert python.run(script, NUMBA_CPU_NAME="generic") == "('generic', '')"


def test_calls_from_eight_threads_at_once():
    rng = np.random.default_rng(0)
    calls = [
        (rng.random((22, 22)), "exact"),
        (rng.random((2000, 6, 6)), "auto"),
        (rng.random((300, 300)), "bethe"),
        (rng.random((200, 12, 12)), "modified_bethe"),
        (rng.random((60, 60)), matperm.Estimate(rtol=0.05, rng=1)),
    ]
    start = threading.Barrier(8)

    def answers():
        results = (matperm.permanent(*call, marginals=True, workers=2) for call in calls)
        return [(np.asarray(r.log_value).tobytes(), r.marginals.tobytes()) for r in results]

    def together(_):
        start.wait()
        return answers()

    with ThreadPoolExecutor(8) as threads:
        assert list(threads.map(together, range(8))) == [answers()] * 8


@pytest.mark.skipif(not hasattr(os, "fork"), reason="needs fork")
def test_a_forked_pool_after_threaded_use(python):
    script = """
    import multiprocessing, threading
    import numpy as np
    import matperm

    def answer(seed):
        matrix = np.random.default_rng(seed).random((24, 24))
        return matperm.permanent(matrix, "exact", workers=2).log_value

    expected = [answer(seed) for seed in range(4)]
    assert threading.active_count() > 1
    with multiprocessing.get_context("fork").Pool(2) as pool:
        print(pool.map(answer, range(4)) == expected)
    """
    assert python.run(script) == "True"


# Left alone, each of these would run for days.
ENDLESS = {
    "exact": "permanent(dense(44), Exact(seconds=None), workers=workers)",
    "estimate": "permanent(dense(100), Estimate(rtol=1e-9, seconds=1e6), workers=workers)",
    "auto": "permanent(dense(100), Auto(rtol=1e-9, seconds=1e6), workers=workers)",
    "bethe": "while True: permanent(staircase, Bethe(), workers=workers)",
    "modified_bethe": "while True: permanent(staircase, ModifiedBethe(), workers=workers)",
    "count": "count(dense(44) > 0.1, method=Exact(seconds=None), workers=workers)",
    "sample": "[sample(dense(200), 20_000, workers=workers) for _ in range(10**6)]",
    "bounds": "[bounds(dense(1000), workers=workers) for _ in range(10**6)]",
}


@pytest.mark.skipif(sys.platform == "win32", reason="sends a POSIX signal")
@pytest.mark.parametrize("name", ENDLESS)
def test_ctrl_c_ends_the_call_and_its_threads(python, name):
    script = f"""
    import faulthandler, os, signal, threading, time
    import numpy as np
    from numba.core import event
    from matperm import *

    signal.signal(signal.SIGINT, signal.default_int_handler)
    dense = lambda n: np.random.default_rng(0).random((n, n))
    staircase = np.triu(np.ones((2000, 2000)), -1)
    event.register("numba:compiler_lock", locking := event.RecordingListener())

    def press_ctrl_c():
        # Wait until the method is at work, and no longer compiling or loading code.
        seen = None
        while seen != len(locking.buffer) or 2 * sum(e.is_end for _, e in locking.buffer) != seen:
            seen = len(locking.buffer)
            time.sleep(0.5)
        faulthandler.dump_traceback_later(120, exit=True)
        os.kill(os.getpid(), signal.SIGINT)

    for workers in (1, 2):
        try:
            threading.Thread(target=press_ctrl_c).start()
            {ENDLESS[name]}
        except KeyboardInterrupt:
            faulthandler.cancel_dump_traceback_later()
            print("stopped", end=" ")
    print(round(permanent([[1, 2], [3, 4]]).value))
    faulthandler.dump_traceback_later(120, exit=True)  # A thread that works on would block exit.
    """
    assert python.run(script) == "stopped stopped 10"
