"""Work on one large block ends soon after its caller has left, as after Ctrl-C."""

import subprocess
import sys
from concurrent.futures import CancelledError, ThreadPoolExecutor

import numpy as np
import pytest

from benchmarks import families, known
from matperm import ModifiedBethe, Weights, permanent
from matperm._algorithms.assignment.best import best_assignment, find_assignment
from matperm._algorithms.bethe.newton import active, moves, step
from matperm._algorithms.split import split
from matperm._kernels.interrupts import Abandonment, run_watching
from matperm._problem.blocks import FREE
from matperm._problem.matching import match_rows
from matperm._problem.problem import problem_of


def abandoned():
    state = Abandonment()
    state.set()
    return state


def test_a_running_matching_sees_the_flag():
    matrix, state = families.regular(np.random.default_rng(0), 500_000), Abandonment()
    pattern = matrix.indptr.astype(np.int32), matrix.indices.astype(np.int32)
    owner = np.full(matrix.shape[1], FREE, np.int32)
    with ThreadPoolExecutor(1) as thread:
        unmatched = thread.submit(match_rows, *pattern, owner, state.flag)
        while owner[matrix.indices[0]] == FREE and not unmatched.done():
            pass
        state.set()
    assert unmatched.result() > 0
    assert (owner == FREE).any()


def test_the_assignment_searches_no_path_once_abandoned():
    block = known.largest_block(families.regular(np.random.default_rng(0), 2000))
    assert (find_assignment(block, abandoned().flag).col_of_row == FREE).any()
    assert (best_assignment(block).col_of_row != FREE).all()


def test_half_finished_work_is_never_returned():
    matrix = families.regular(np.random.default_rng(0), 30_000)
    calls = (split, problem_of(Weights(matrix))), (best_assignment, known.largest_block(matrix))
    for call in calls:
        with ThreadPoolExecutor(1) as thread, pytest.raises(CancelledError):
            thread.submit(run_watching, abandoned(), *call).result()


def test_newton_steps_in_short_calls_give_the_same_bits(monkeypatch):
    matrix = families.particles(np.random.default_rng(1), 300, 0.4)
    method = ModifiedBethe(init="random", rng=0)
    whole, checks = permanent(matrix, method, marginals=True), []
    for module in (active, moves, step):
        monkeypatch.setattr(module, "EDGES_PER_CALL", 16)
    monkeypatch.setattr(step, "stop_if_abandoned", lambda: checks.append(None))
    cut = permanent(matrix, method, marginals=True)
    assert len(checks) > cut.sweeps
    np.testing.assert_array_equal(cut.marginals.data, whole.marginals.data)


def test_the_process_exits_cleanly_during_a_factorisation():
    # Left to finish, this factorisation would take minutes.
    script = """
import _thread, signal, sys, threading
import numpy as np
from scipy import sparse
from scipy.sparse.linalg import splu
from matperm._runtime.detached import detached

signal.signal(signal.SIGINT, signal.default_int_handler)
rng, n = np.random.default_rng(0), 30_000
links = sparse.csc_array((rng.random(5 * n), tuple(rng.integers(n, size=(2, 5 * n)))), (n, n))
matrix = sparse.csc_matrix(links + sparse.eye_array(n))

def factorise():
    threading.Timer(0.3, _thread.interrupt_main).start()
    splu(matrix)
    print("finished")

try:
    detached(factorise)
except KeyboardInterrupt:
    sys.exit(130)
"""
    done = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True)
    assert (done.returncode, done.stdout, done.stderr) == (130, "", "")
