"""What each method would do with the blocks that its quick pass leaves, without doing it."""

from collections.abc import Sequence
from typing import NamedTuple

from matperm._methods.auto.last_resort import hurried_batches
from matperm._methods.auto.schedule import schedule
from matperm._methods.estimate.block import MARGINALS_SHARE, can_estimate
from matperm._methods.estimate.budget import shares_of
from matperm._methods.estimate.value import estimate_cost
from matperm._methods.method import OpenBlock
from matperm._problem.blocks import slot_count

# Belief propagation's sweeps cannot be known beforehand. This is a usual number of them.
BELIEF_SECONDS_PER_SLOT = 3e-7
BELIEF_BYTES_PER_SLOT = 100
# Proven bounds come on top.
_BOUNDED_SECONDS = 1e-3
_BOUNDED_SLOWDOWN = 3
# All of it, for small blocks in one compiled loop.
_HURRIED_SECONDS_PER_SLOT = 1.5e-7


class Cost(NamedTuple):
    method: str
    seconds: float
    bytes: float


def estimate_costs(
    blocks: Sequence[OpenBlock], marginals: bool, seconds: float, may_approximate: bool = False
) -> list[Cost]:
    costs, shares = [], seconds * shares_of(blocks)
    plain = [opened.block for opened in blocks]
    batches = hurried_batches(plain, shares, marginals) if may_approximate else []
    hurried = {k for batch in batches for k in batch}
    for k, (block, share) in enumerate(zip(plain, shares.tolist(), strict=True)):
        extra = MARGINALS_SHARE * share if marginals else 0.0
        if k in hurried:
            slots = slot_count(block)
            time = _HURRIED_SECONDS_PER_SLOT * slots
            costs.append(Cost("modified_bethe", time, BELIEF_BYTES_PER_SLOT * slots))
        elif may_approximate and not can_estimate(block, share):
            slots = _BOUNDED_SLOWDOWN * slot_count(block)
            time = _BOUNDED_SECONDS + BELIEF_SECONDS_PER_SLOT * slots + extra
            costs.append(Cost("modified_bethe", time, BELIEF_BYTES_PER_SLOT * slots))
        else:
            least, memory = estimate_cost(block, share)
            costs.append(Cost("estimate", max(share, least) + extra, memory))
    return costs


def auto_costs(blocks: Sequence[OpenBlock], marginals: bool, seconds: float) -> list[Cost]:
    exact, left = schedule(blocks, seconds, marginals)
    costs = {k: Cost("exact", option.seconds, option.bytes) for k, option in exact.items()}
    if others := [k for k in range(len(blocks)) if k not in exact]:
        rest = estimate_costs([blocks[k] for k in others], marginals, left, may_approximate=True)
        costs.update(zip(others, rest, strict=True))
    return [costs[k] for k in range(len(blocks))]
