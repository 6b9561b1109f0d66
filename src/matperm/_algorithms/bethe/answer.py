"""A run of belief propagation as a block's answer."""

from matperm._algorithms.answers import Answer, Kind
from matperm._algorithms.bethe.graph import BY_BEST_ASSIGNMENT, NO_JOINING
from matperm._algorithms.bethe.propagation import propagate
from matperm._algorithms.bethe.stages import Settings
from matperm._algorithms.interface import OpenBlock
from matperm._kernels.arrays import Floats

# Other algorithms start from the two methods with these settings.
PLAIN = Settings(NO_JOINING, tol=1e-8, max_sweeps=10_000)
MODIFIED = PLAIN._replace(joining=BY_BEST_ASSIGNMENT)


def answer_by(
    settings: Settings, opened: OpenBlock, start: Floats | None = None, marginals: bool = True
) -> Answer:
    """The answer says whether the sweeps, or the work for Newton steps, ran out."""
    solution = propagate(opened, settings, start, marginals)
    return Answer(
        solution.log_value,
        Kind.APPROXIMATION,
        sweeps=solution.sweeps,
        unconverged=not solution.converged,
        marginals=solution.marginals,
        newton_work=solution.newton_work,
    )
