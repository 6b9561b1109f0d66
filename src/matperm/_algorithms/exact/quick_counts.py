"""The quick pass for counts: small blocks are read off their floats, or counted by subsets."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from matperm._algorithms.exact import modular
from matperm._algorithms.exact.quick import solve_cheap_blocks
from matperm._algorithms.exact.subsets.residues import count_cheap
from matperm._algorithms.method import ANSWER, Answers
from matperm._kernels.arrays import Integers
from matperm._kernels.lanes import WIDTH
from matperm._problem.blocks import Blocks, slot_range

# A costlier block is too large for either way.
_FLOAT_SECONDS = 4e-4
_BLOCKS_PER_SLICE = 500
_NO_MARGINALS = np.empty(0)


def count_cheap_blocks(blocks: Blocks, integers: NDArray[Any]) -> NDArray[Any]:
    """Each block's count as an int, or 0 if it is left open. Weights are ``[member, position]``."""
    answers = Answers(np.zeros(blocks.spans.size, ANSWER), _NO_MARGINALS)
    for first in range(0, blocks.spans.size, _BLOCKS_PER_SLICE):
        last = min(first + _BLOCKS_PER_SLICE, blocks.spans.size)
        solve_cheap_blocks(blocks, answers, first, last, _FLOAT_SECONDS)
    logs, errors, is_solved = (answers.records[name] for name in ("log_value", "above", "kind"))
    values = np.exp(np.minimum(logs, 40))
    is_sure = (is_solved != 0) & (values * (errors + 1e-14) < 0.25)
    counts: NDArray[Any] = (np.rint(values) * is_sure).astype(np.int64).astype(object)
    if integers.dtype != object and (unsure := np.flatnonzero((is_solved != 0) & ~is_sure)).size:
        places = _with_places(blocks, integers.shape[1])
        for indices in np.array_split(unsure, unsure.size // _BLOCKS_PER_SLICE + 1):
            counts[indices] = _by_residues(places, indices, integers.ravel(), logs[indices].max())
    return counts


def _with_places(blocks: Blocks, member_size: int) -> Blocks:
    """Put each allowed slot's place among the integers where its log was."""
    spans = blocks.spans
    end = slot_range(blocks, spans.size - 1)[1]
    starts = np.repeat(spans["member"] * member_size, np.diff(np.r_[0, spans["slot"][1:], end]))
    places = starts + blocks.positions[:end]
    return blocks._replace(logs=np.where(blocks.logs[:end] > -np.inf, places, -np.inf))


def _by_residues(
    places: Blocks, indices: Integers, words: NDArray[Any], log: float
) -> NDArray[Any]:
    count = modular.prime_count(log)
    primes = modular.primes(count, WIDTH)
    residues = np.zeros((len(primes) // WIDTH, indices.size, WIDTH))
    for batch, out in zip(np.reshape(primes, (-1, WIDTH)), residues, strict=True):
        count_cheap(places, indices, words, modular.with_inverses(batch.tolist()), out)
    by_prime = np.hstack(list(residues)).T[:count].astype(np.int64).astype(object)
    return modular.reconstruct(list(by_prime), primes[:count])
