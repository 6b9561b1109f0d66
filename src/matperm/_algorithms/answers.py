"""The form of a block's value and marginals, in Python and as kernels write it."""

import enum
from typing import NamedTuple

import numpy as np

from matperm._kernels.arrays import Floats, Records
from matperm._problem.blocks import Blocks, slot_range

_NO_MARGINALS = np.empty(0)


class Kind(enum.IntFlag):
    """What sort of answer a block has. A member has all of its blocks'."""

    EXACT = enum.auto()
    ESTIMATE = enum.auto()  # By sequential Monte Carlo
    APPROXIMATION = enum.auto()
    INTEGRAL = enum.auto()  # An estimate by thermodynamic integration
    CORRECTED = enum.auto()  # An approximation with the loop correction


class Answer(NamedTuple):
    """One block's answer. The true log permanent lies in ``log_value + [-below, above]``."""

    log_value: float
    kind: int  # A Kind; 0 in a record that is still open
    below: float = np.inf
    above: float = np.inf
    sweeps: int = 0
    unconverged: bool = False
    marginals: Floats | None = None  # By slot
    marginal_error: Floats | None = None  # Their 95% half-widths, unless they are exact
    dropped: float = 0.0  # The share of the squared beliefs on edges that a loop correction drops
    newton_work: int = 0


# An Answer as kernels write it. Records start as zeros.
ANSWER = np.dtype(
    [
        ("log_value", np.float64),
        ("kind", np.int64),
        ("below", np.float64),
        ("above", np.float64),
        ("sweeps", np.int64),
        ("unconverged", np.int64),
    ]
)


class Answers(NamedTuple):
    """Room for the answers to some Blocks."""

    records: Records  # One ANSWER for each span
    marginals: Floats  # By slot, not initialised; empty if they are not wanted


def new_answers(blocks: Blocks, marginals: bool) -> Answers:
    by_slot = np.empty(blocks.logs.size) if marginals else _NO_MARGINALS
    return Answers(np.zeros(blocks.spans.size, ANSWER), by_slot)


def open_indices(answers: Answers) -> list[int]:
    """The blocks that have no answer yet."""
    kinds = answers.records["kind"]
    return [] if np.count_nonzero(kinds) == kinds.size else np.flatnonzero(kinds == 0).tolist()


def answer_at(blocks: Blocks, answers: Answers, index: int) -> Answer:
    own = answers.marginals[slice(*slot_range(blocks, index))] if answers.marginals.size else None
    return Answer(*answers.records[index].item())._replace(marginals=own)


def put_answer(blocks: Blocks, answers: Answers, index: int, answer: Answer) -> None:
    answers.records[index] = answer[: len(ANSWER.names or ())]
    if answers.marginals.size:
        answers.marginals[slice(*slot_range(blocks, index))] = answer.marginals
