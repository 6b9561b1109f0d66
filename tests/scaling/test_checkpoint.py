"""Runs that stop and resume, and files that must be refused."""

import json
import os
import shutil
import signal
from pathlib import Path

import numpy as np
import pytest

from matperm import Exact, Weights, count, permanent, sample
from matperm._algorithms.exact.glynn import partial, square
from matperm._kernels.lanes import WIDTH
from matperm._planning import limit, machine

MATRIX = np.random.default_rng(0).random((25, 25))


def chunks_done(path):
    return sum(done for done, _ in json.loads(path.read_text().split("\n")[1])["sums"].values())


class Watched:
    """Counts a kernel's calls, and interrupts one of them."""

    def __init__(self, kernel):
        self.kernel, self.calls, self.stop_at = kernel, 0, None

    def __call__(self, *arguments):
        if self.calls == self.stop_at:
            self.stop_at = None
            raise KeyboardInterrupt
        self.calls += 1
        return self.kernel(*arguments)


def value(method, matrix=MATRIX):
    return permanent(matrix, method, workers=1).log_value


@pytest.mark.parametrize(
    ("formula", "kernel", "solve"),
    [
        (square, "sum_tiles", value),
        (
            square,
            "sum_tiles",
            lambda method: value(method, np.stack([MATRIX, MATRIX**2, MATRIX**3])),
        ),
        (square, "sum_minors", lambda m: permanent(MATRIX, m, marginals=True, workers=1).marginals),
        (
            partial,
            "sum_tiles",
            lambda method: value(method, Weights(MATRIX[:21], unmatched_rows=1, unmatched_cols=1)),
        ),
        (square, "sum_residues", lambda method: count(MATRIX[2:, 2:] < 0.6, method, workers=1)),
    ],
    ids=["value", "stack", "marginals", "partial", "count"],
)
def test_an_interrupted_run_does_only_what_is_left(tmp_path, monkeypatch, formula, kernel, solve):
    solve(Exact())
    monkeypatch.setattr(formula, kernel, watched := Watched(getattr(formula, kernel)))
    expected, method = solve(Exact()), Exact(checkpoint=tmp_path / "run")
    in_all, watched.calls, watched.stop_at = watched.calls, 0, watched.calls * 3 // 4
    with pytest.raises(KeyboardInterrupt):
        solve(method)
    assert 0 < chunks_done(tmp_path / "run") == watched.calls < in_all
    for _ in range(2):
        np.testing.assert_array_equal(solve(method), expected)
        assert watched.calls == in_all
    assert os.listdir(tmp_path) == ["run"]


@pytest.mark.skipif(os.name != "posix", reason="needs SIGKILL")
def test_a_run_killed_while_it_writes_resumes_with_other_workers(tmp_path, python):
    path, expected = tmp_path / "run", value("exact")
    process = python.start(f"""
        import itertools, os, signal
        import numpy as np
        import matperm
        from matperm._runtime import checkpoint

        checkpoint._LONGEST_PAUSE, writes = 0, itertools.count()

        def die_in_the_fifth(descriptor):
            if next(writes) == 4:
                os.ftruncate(descriptor, 100)
                os.kill(os.getpid(), signal.SIGKILL)

        os.fsync = die_in_the_fifth
        matrix = np.random.default_rng(0).random((25, 25))
        matperm.permanent(matrix, matperm.Exact(checkpoint={str(path)!r}), workers=1)
    """)
    errors = process.communicate()[1]
    assert process.returncode == -signal.SIGKILL, errors
    assert chunks_done(path) == 3
    assert permanent(MATRIX, Exact(checkpoint=path), workers=2).log_value == expected


@pytest.fixture
def finished(tmp_path):
    value(Exact(checkpoint=tmp_path / "run"))
    return tmp_path / "run"


@pytest.mark.parametrize(
    ("spoil", "message"),
    [
        (lambda data: b"", "damaged"),
        (lambda data: data[:-20], "damaged"),
        (lambda data: data[:30], "damaged"),
        (lambda data: data.replace(b"e-", b"e+", 1), "damaged"),
        (lambda data: b"1,2\n3,4\n", "not a checkpoint"),
        (lambda data: bytes(range(256)), "not a checkpoint"),
        (lambda data: data.replace(b" 1 ", b" 2 ", 1), "format version 2"),
    ],
)
def test_a_bad_file_is_refused_and_left_alone(finished, spoil, message):
    finished.write_bytes(spoiled := spoil(finished.read_bytes()))
    with pytest.raises(ValueError, match=message):
        value(Exact(checkpoint=finished))
    assert finished.read_bytes() == spoiled


def test_a_file_serves_only_its_own_job(finished):
    method, saved, nudged = Exact(checkpoint=finished), finished.read_bytes(), MATRIX.copy()
    nudged[3, 4] = np.nextafter(nudged[3, 4], 1)
    for other in (nudged, 2 * MATRIX, np.ones((2, 2))):
        with pytest.raises(ValueError, match="belongs to another matrix"):
            value(method, other)
    with pytest.raises(ValueError, match=r"holds a value .* this run is marginals"):
        permanent(MATRIX, method, marginals=True)
    assert finished.read_bytes() == saved


def test_a_path_that_cannot_be_written_fails_before_the_work(tmp_path, monkeypatch):
    monkeypatch.setattr(square, "sum_tiles", pytest.fail)
    with pytest.raises(FileNotFoundError, match="cannot write the checkpoint"):
        value(Exact(checkpoint=tmp_path / "absent" / "run"))


@pytest.mark.parametrize("path", [3, True, ""])
def test_a_checkpoint_must_be_a_path(path):
    with pytest.raises(ValueError, match="checkpoint must be a file's path"):
        Exact(checkpoint=path)


def test_draws_do_not_pretend_to_keep_a_checkpoint(tmp_path):
    with pytest.raises(ValueError, match="neither a checkpoint"):
        sample(MATRIX, 1, method=Exact(checkpoint=tmp_path / "run"))


@pytest.mark.parametrize(
    ("name", "side", "unmatched", "expected"),
    [("square", 35, (None, None), 67.34527278544901), ("partial", 29, (0.5, 1), 58.53672347503849)],
)
def test_files_of_the_first_release_resume(tmp_path, monkeypatch, name, side, unmatched, expected):
    """They were written with vectors of 8 floats."""
    stored = Path(__file__).parents[1] / "data" / f"{name}.checkpoint"
    path = shutil.copyfile(stored, tmp_path / "run")
    monkeypatch.setattr(square, "sum_tiles", pytest.fail)
    monkeypatch.setattr(partial, "sum_tiles", pytest.fail)
    matrix = np.random.default_rng(20270102).random((35, 35))[:side, :side]
    weights = Weights(matrix, unmatched_rows=unmatched[0], unmatched_cols=unmatched[1])
    assert value(Exact(None, checkpoint=path), weights) == pytest.approx(expected, abs=1e-13)
    assert path.read_bytes() == stored.read_bytes()


def interrupted(monkeypatch, formula, kernel, solve, method):
    monkeypatch.setattr(formula, kernel, watched := Watched(getattr(formula, kernel)))
    watched.stop_at = 3
    with pytest.raises(KeyboardInterrupt):
        solve(method)
    return watched


@pytest.mark.parametrize(
    ("kernel", "solve"),
    [
        ("sum_minors", lambda m: permanent(MATRIX, m, marginals=True, workers=1).marginals),
        ("sum_residues", lambda m: float(count(MATRIX < 0.6, m, workers=1))),
    ],
)
def test_a_run_begun_at_the_other_width_goes_on(tmp_path, monkeypatch, kernel, solve):
    expected, method = solve(Exact(None)), Exact(None, checkpoint=tmp_path / "run")
    monkeypatch.setattr(limit, "WIDTH", 12 - WIDTH)
    watched = interrupted(monkeypatch, square, kernel, solve, method)
    monkeypatch.setattr(limit, "WIDTH", WIDTH)
    np.testing.assert_allclose(solve(method), expected, rtol=1e-11)
    assert watched.calls == chunks_done(tmp_path / "run")
    assert f"vectors of {12 - WIDTH} floats" in (tmp_path / "run").read_text()


def test_a_block_keeps_the_formula_that_it_began_with(tmp_path, monkeypatch):
    solve, method = lambda m: value(m, MATRIX[:21]), Exact(None, checkpoint=tmp_path / "run")
    expected = solve(Exact(None))
    with monkeypatch.context() as earlier:
        earlier.setitem(machine.SECONDS_PER, "glynn multiplication", 1e-12)
        watched = interrupted(monkeypatch, square, "sum_tiles", solve, method)
    monkeypatch.setitem(machine.SECONDS_PER, "glynn multiplication", 1.0)
    assert solve(method) == pytest.approx(expected, abs=1e-11)
    assert watched.calls == chunks_done(tmp_path / "run") > 3
