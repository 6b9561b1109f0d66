"""What the planner allows one step of an estimate."""

from typing import NamedTuple

import numpy as np

from matperm._runtime.work import Runner


class Effort(NamedTuple):
    """What one step of a task aims for, and what it may use."""

    half_width: float
    seconds: float
    rng: np.random.Generator
    runner: Runner
