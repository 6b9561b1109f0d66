import numpy as np
import pytest
import scipy.sparse

import matperm
from matperm._kernels import cache, internals
from tests.environments.compiled_code import compiled_functions


def installed():
    """Each kernel that Python has called, with the names of its machine code."""
    return {
        cache.name_of(function.py_func, internals.widened(kinds), {})
        for function in compiled_functions()
        for kinds in getattr(function, "wrappers", ())
    }


def forms_of(matrix):
    """Every way of holding weights that could give a kernel another type of argument."""
    frozen = matrix.copy()
    frozen.flags.writeable = False
    wide_indices = scipy.sparse.csr_array(matrix)
    wide_indices.indices, wide_indices.indptr = (
        part.astype(np.int64) for part in (wide_indices.indices, wide_indices.indptr)
    )
    unaligned = np.frombuffer(b"\0" + matrix.tobytes(), offset=1).reshape(matrix.shape)
    yield from (matrix, frozen, unaligned, matrix.T, matrix[::-1], matrix[1:], matrix.tolist())
    yield from (matrix.astype(kind) for kind in (np.float32, ">f8", np.int8, np.uint64, object))
    yield from (
        wide_indices,
        scipy.sparse.coo_matrix(matrix),
        np.broadcast_to(matrix, (2, *matrix.shape)),
    )
    yield matperm.Weights(frozen, unmatched_rows=frozen[0], unmatched_cols=np.float32(2))


def call_everything():
    few, one = np.int32(2), np.float32(1)
    methods = [
        matperm.Auto(seconds=1, rtol=np.float32(0.2), rng=few),
        matperm.Estimate(seconds=one, rtol=0.2),
        matperm.Bethe(tol=one / 1000, max_sweeps=np.int16(999)),
        matperm.ModifiedBethe(tol=1e-3),
    ]
    for size in (5, 18, 45):
        matrix = np.random.default_rng(0).integers(1, 9, (size, size)).astype(float)
        for weights in [*forms_of(matrix), matperm.Weights(matrix, log=True)]:
            for method in methods:
                matperm.permanent(weights, method, workers=few)
            matperm.permanent(weights, methods[0], marginals=np.True_)
            matperm.bounds(weights)
            matperm.best(weights, few)
            matperm.plan(weights, methods[0])
            matperm.sample(weights, few, rng=few)
        for weights in forms_of(matrix) if size < 20 else ():
            matperm.count(weights, method=matperm.Exact(seconds=few * 100))
            if not isinstance(weights, matperm.Weights) and np.shape(weights)[-2] == size:
                matperm.signed_permanent(weights, workers=few)


def test_after_precompile_no_call_needs_more_code(python):
    script = """
    import psutil, matperm
    from tests.environments.compiled_code import kernels_that_python_calls, name_of
    from tests.environments.test_precompile import call_everything, installed
    matperm.precompile()
    assert not psutil.Process().children()
    before, kernels = installed(), kernels_that_python_calls()
    assert len(kernels) > 50
    print("left out:", sorted(name_of(kernel) for kernel in kernels if not kernel.wrappers))
    call_everything()
    print("with other types:", sorted(installed() - before))
    """
    # To mend a failure, add to the scenarios in _api/precompile.py, or convert the argument.
    assert python.run(script).splitlines() == ["left out: []", "with other types: []"]


def with_scenarios(install, source):
    """Replace the scenarios in the copy of the package."""
    with (install.root / "matperm" / "_api" / "precompile.py").open("a") as file:
        file.write(f"\nimport os, time\nfrom matperm.probe import scaled\n{source}")


MEETING = """
workers.spare_cores = lambda: 1
def meet():
    Path(os.environ["MEET"], f"{os.getpid()}.pid").touch()
    while len(list(Path(os.environ["MEET"]).glob("*.pid"))) < 2:
        time.sleep(0.01)
def whole(): meet(); scaled(1)
def real(): meet(); scaled(1.0)
_SCENARIOS = whole, real
"""


def test_the_command_fills_the_cache_from_two_processes(install, tmp_path):
    with_scenarios(install, MEETING)
    script = "import sys; from matperm._cli.main import main; sys.exit(main(['precompile']))"
    assert install.run(script, MEET=str(tmp_path), MATPERM_INTERPRET="1") == ""
    assert len(list(install.root.rglob("scaled-*.entry"))) == 2


def test_it_warns_if_its_work_cannot_be_kept(tmp_path, monkeypatch):
    (tmp_path / "file").touch()
    monkeypatch.setenv("NUMBA_CACHE_DIR", str(tmp_path / "file"))
    done = []
    monkeypatch.setattr("matperm._api.precompile._SCENARIOS", [lambda: done.append(True)])
    with pytest.warns(UserWarning, match="set NUMBA_CACHE_DIR"):
        matperm.precompile()
    assert done == [True]
