"""Time each operation that the planner prices, and print its fitted price beside the current one.

Run ``python -m benchmarks.refit`` on an idle machine. It changes nothing: the prices are in
``matperm/_planning/machine.py``, and new ones change plans and seeded estimates.

Each price has one line in ``TRIALS``: a run that this operation dominates. The other operations in
that run keep their current prices, and this one gets the rest of the time.
"""

import argparse
import functools
import math
from collections.abc import Callable

import numpy as np

import matperm
from benchmarks import families, known
from benchmarks.timing import best_time
from matperm._algorithms.bethe.answer import MODIFIED, answer_by
from matperm._algorithms.bethe.propagation import propagate
from matperm._algorithms.exact import dense
from matperm._algorithms.exact.glynn import gpu
from matperm._algorithms.exact.signed.sums import Batch
from matperm._algorithms.exact.simplify import with_proportional_lines_equal
from matperm._algorithms.exact.tree.graph import scan_work
from matperm._algorithms.interface import COUNT, DRAWS, MARGINALS, Goal, OpenBlock, Work
from matperm._algorithms.loop_correction.answer import corrected_answer
from matperm._algorithms.loop_correction.determinant import front_work, most_work
from matperm._algorithms.mcmc.annealing import integrate
from matperm._algorithms.mcmc.chain import NO_SCORES, STEPS_PER_ROUND, make_chain, walk_from
from matperm._algorithms.mcmc.ensemble import Ensemble
from matperm._algorithms.mcmc.marginals import WALKS, frequencies, shrunk, tilted
from matperm._algorithms.scaling.beliefs import BETHE, iterate_scaling, starting_beliefs
from matperm._algorithms.smc.choices import Guide, Prices
from matperm._algorithms.smc.guide import make_guide
from matperm._algorithms.smc.order import row_order
from matperm._algorithms.smc.population import Outcomes, Population
from matperm._algorithms.smc.population import run as run_population
from matperm._planning import table
from matperm._planning.estimation import GUIDING
from matperm._planning.forecast import forecast
from matperm._planning.machine import SECONDS_PER, seconds_of, slowdown
from matperm._planning.smc_costs import PRICES
from matperm._problem.blocks import slot_count, slot_logs
from matperm._problem.weights import WeightsLike
from matperm._runtime.work import SERIAL

# A trial is a call to time, and the work that it does.
Trial = tuple[Callable[[], object], Work]


def uniform(*shape: int) -> np.ndarray:
    return np.random.default_rng(0).random(shape)


def particles(n: int, step: float) -> WeightsLike:
    return families.particles(np.random.default_rng(0), n, step)


def opened(weights: WeightsLike) -> OpenBlock:
    block = known.largest_open_block(weights)
    assert block is not None
    block.seed = np.random.SeedSequence(0)
    return block


def exact(name: str, weights: WeightsLike, goal: Goal = Goal()) -> Trial:  # noqa: B008
    """One exact algorithm's forecast and run."""
    block, others = opened(weights), tuple(a.name for a in table.ALGORITHMS if a.name != name)
    if goal.name == COUNT:
        lines = np.zeros(slot_count(block.block) - block.block.logs.size)
        block.integers = np.append(np.exp(block.block.logs).round(), lines).astype(np.uint64)
    if goal.device == "cuda":
        gpu.require()
    choose = functools.partial(forecast, block, goal, 0.1, math.inf, others)
    return lambda: choose().run(SERIAL), choose().candidate.work or {}


def outside_band(n: int, reach: int) -> np.ndarray:
    return np.abs(np.subtract.outer(range(n), range(n))) > reach


def signed(matrix: np.ndarray) -> Trial:
    once = (1,) * len(matrix)
    return lambda: matperm.signed_permanent(matrix, workers=1), Batch(matrix[None], once, once).work


def scanning(weights: WeightsLike) -> Trial:
    block = opened(weights)
    return lambda: with_proportional_lines_equal(block), scan_work(block.block)


def balancing(weights: WeightsLike) -> Trial:
    block = opened(weights)
    shape = dense.shape_of(block.block, False)
    return lambda: dense.balanced(block, shape), {"scaled entry": shape.n_rows * shape.stride}


def by_slot(operation: str, stack: np.ndarray, method: object, setups: int = 0) -> Trial:
    """A whole call on dense members."""
    slots = stack.size + sum(stack.shape[-2:]) * math.prod(stack.shape[:-2])
    work = {operation: slots, "bounds setup": setups}
    return lambda: matperm.permanent(stack, method, workers=1), work


def scaling(weights: WeightsLike) -> Trial:
    padded = opened(weights).padded

    def run() -> int:
        return iterate_scaling(padded, starting_beliefs(padded), BETHE, (1e-12, 10**7))

    return run, {"scaling update": run()}


def newton(weights: WeightsLike) -> Trial:
    block = opened(weights)
    run = functools.partial(propagate, block, MODIFIED)
    return run, {"newton edge": run().newton_work}


def slow_run(weights: WeightsLike) -> Trial:
    run = functools.partial(answer_by, MODIFIED, block := opened(weights))
    return run, {"slowly swept slot": run().sweeps * slot_count(block.block)}


def correction(stack: np.ndarray) -> Trial:
    members, n, _ = stack.shape
    slots = members * n * (n + 2)
    work = dict.fromkeys(("quickly propagated slot", "corrected slot"), slots)
    work["front multiplication"] = members * front_work(n)
    return lambda: matperm.permanent(stack, "loop_corrected", workers=1), work


def sparse_correction(weights: WeightsLike) -> Trial:
    block = opened(weights)
    work = dict.fromkeys(("propagated slot", "corrected slot"), slot_count(block.block))
    work["front multiplication"] = most_work(block.padded.n_rows, block.block.logs.size // 2)
    return lambda: corrected_answer(MODIFIED, block, marginals=False), work


def guide_of(block: OpenBlock, prices: Prices = PRICES) -> Guide:
    beliefs, padded = block.scale(GUIDING, 1e-4, 4_000_000)[0], block.padded
    return make_guide(padded, beliefs, row_order(padded, beliefs.of_rows), prices)


def smc_setup(weights: WeightsLike) -> Trial:
    block = opened(weights)
    return lambda: guide_of(block), {"smc setup": 1, "smc setup slot": block.padded.logs.size}


def smc_runs(weights: WeightsLike, size: int) -> Trial:
    """A run that is given a price of 1 for only one operation counts that operation."""
    block, free = opened(weights), dict.fromkeys(("state", "word", "choice", "term"), 0.0)

    def runs_with(prices: Prices) -> Callable[[], Outcomes]:
        guide = guide_of(block, prices)
        sizes = np.full(guide.state_costs.size, size)
        return lambda: run_population(
            guide, Population(sizes, guide.state_costs, 1e9), np.arange(1)
        )

    counting = {name: runs_with(PRICES._replace(**free | {name: 1.0})) for name in free}
    work = {f"smc {name}": float(run().costs.sum()) for name, run in counting.items()}
    return runs_with(PRICES), work | {"smc batch": 1}


def chain(weights: WeightsLike, rounds: int) -> Trial:
    copies = Ensemble(opened(weights), 4_000_000, np.random.default_rng(0), SERIAL)
    start = copies.starts(1)[0]
    walk = functools.partial(walk_from, copies.chain, copies.schedule, NO_SCORES, rounds, start)
    return walk, {
        "chain walk": 1,
        "chain walk slot": copies.chain.picks.size,
        "chain step": float(walk()[1].counts[1].sum()),
    }


def assigning(weights: WeightsLike) -> Trial:
    source = opened(weights)
    slots = slot_count(source.block)
    work = {
        "assigned slot": slots * slowdown(slots),
        "assigned row": source.padded.n_rows * slowdown(slots),
    }
    return lambda: opened(weights).padded, work


def chain_table(weights: WeightsLike) -> Trial:
    padded = opened(weights).padded
    return lambda: make_chain(padded, padded.logs.copy()), {"chain table slot": padded.logs.size}


def annealing(weights: WeightsLike, rounds: int) -> Trial:
    padded = (block := opened(weights)).padded
    copies = Ensemble(block, 4_000_000, np.random.default_rng(0), SERIAL)
    steps = STEPS_PER_ROUND * padded.n_cols * rounds
    return lambda: integrate(padded, copies, rounds), {"chain step": steps, "annealing step": steps}


def tallying(weights: WeightsLike) -> Trial:
    copies = Ensemble(block := opened(weights), 4_000_000, np.random.default_rng(0), SERIAL)
    guess, slots = frequencies(block, copies, 1).as_marginals(), slot_count(block.block)
    work = {"tallied slot": slots * slowdown(slots), "chain walk slot": WALKS * slots}
    return lambda: shrunk(guess, frequencies(block, copies, 1), True), work


def tilting(weights: WeightsLike) -> Trial:
    block = opened(weights)
    marginals, logs = answer_by(MODIFIED, block).marginals, slot_logs(block.block).clip(-30)
    work = 60 * logs.size
    return lambda: tilted(block.block, marginals, logs.copy(), 1.0, work), {"tilted slot": work}


HURRIED = matperm.Auto(seconds=1e-6)
TRIALS: dict[str, Callable[[], Trial]] = {
    "block setup": lambda: exact("glynn", uniform(8, 8)),
    "residue pass": lambda: exact("glynn", np.ceil(2.0**50 * uniform(8, 8)), Goal(COUNT)),
    "scanned slot": lambda: scanning(uniform(500, 500)),
    "scaled entry": lambda: balancing(uniform(200, 200)),
    "drawn choice": lambda: exact("subsets", uniform(12, 12), Goal(DRAWS, 100_000)),
    "glynn multiplication": lambda: exact("glynn", uniform(27, 27)),
    "glynn coefficient": lambda: exact("partial glynn", uniform(21, 30)),
    "glynn minors setup": lambda: exact("glynn", uniform(10, 10), Goal(DRAWS, 100)),
    "real multiplication": lambda: signed(uniform(24, 24)),
    "complex multiplication": lambda: signed(1j * uniform(23, 23)),
    "modular multiplication": lambda: signed(uniform(22, 22) < 0.9),
    "gpu launch": lambda: exact("glynn", uniform(28, 28), Goal(device="cuda")),
    "gpu factor": lambda: exact("glynn", uniform(37, 37), Goal(device="cuda")),
    "subset update": lambda: exact("subsets", uniform(16, 200)),
    "subset pass": lambda: exact("subsets", uniform(3, 100_000)),
    "subset scalar update": lambda: exact("subsets", uniform(20, 20), Goal(DRAWS, 1)),
    "subset residue update": lambda: exact("subsets", uniform(19, 19) < 0.9, Goal(COUNT)),
    "tree step": lambda: exact("tree", families.board(18, 18)),
    "planar setup": lambda: exact("planar", families.board(6, 6)),
    "planar entry": lambda: exact("planar", families.board(40, 40)),
    "planar update": lambda: exact("planar", families.board(300, 300)),
    "planar residue update": lambda: exact("planar", families.board(80, 80), Goal(COUNT)),
    "planar drawn row": lambda: exact("planar", families.board(20, 20), Goal(DRAWS, 500)),
    "planar drawn update": lambda: exact("planar", families.board(200, 200), Goal(DRAWS, 20)),
    "rook gate": lambda: exact("rooks", outside_band(30, 3), Goal(COUNT)),
    "rook coefficient": lambda: exact("rooks", outside_band(400, 1), Goal(COUNT)),
    "rook marginal gate": lambda: exact("rooks", outside_band(200, 1), Goal(MARGINALS)),
    "propagated slot": lambda: by_slot("propagated slot", uniform(400, 400) ** 8, "modified_bethe"),
    "quickly propagated slot": lambda: by_slot(
        "quickly propagated slot", uniform(500, 20, 20), "modified_bethe"
    ),
    "quickly bounded slot": lambda: by_slot("quickly bounded slot", uniform(500, 24, 24), HURRIED),
    "bounds setup": lambda: by_slot("propagated slot", uniform(26, 26), HURRIED, setups=1),
    "scaling update": lambda: scaling(particles(2000, 1.0)),
    "corrected slot": lambda: correction(uniform(256, 20, 20)),
    "front multiplication": lambda: sparse_correction(particles(5000, 1.0)),
    "slowly swept slot": lambda: slow_run(particles(3000, 1.0)),
    "newton edge": lambda: newton(particles(1000, 0.45)),
    "smc setup": lambda: smc_setup(uniform(20, 20)),
    "smc setup slot": lambda: smc_setup(uniform(400, 400)),
    "smc state": lambda: smc_runs(families.regular(np.random.default_rng(0), 60), 10_000),
    "smc word": lambda: smc_runs(families.regular(np.random.default_rng(0), 5000), 200),
    "smc choice": lambda: smc_runs(uniform(500, 500), 200),
    "smc term": lambda: smc_runs(families.board(20, 20), 1000),
    "smc batch": lambda: smc_runs(uniform(10, 10), 1),
    "assigned slot": lambda: assigning(particles(5000, 1.0)),
    "assigned row": lambda: assigning(families.regular(np.random.default_rng(0), 50_000)),
    "chain table slot": lambda: chain_table(uniform(500, 500)),
    "annealing step": lambda: annealing(families.board(20, 20), 3000),
    "tallied slot": lambda: tallying(particles(10_000, 1.0)),
    "tilted slot": lambda: tilting(particles(10_000, 0.45)),
    "rejection pick": lambda: exact("rejection", uniform(40, 2000), Goal(DRAWS, 50_000)),
    "chain walk": lambda: chain(uniform(10, 10), 1),
    "chain walk slot": lambda: chain(uniform(2000, 2000), 1),
    "chain step": lambda: chain(uniform(30, 30), 10_000),
}


def fitted(operation: str, budget: float) -> float:
    call, work = TRIALS[operation]()
    call()  # This compiles.
    others = seconds_of({name: times for name, times in work.items() if name != operation})
    return (best_time(call, budget) - others) / work[operation]


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.refit", description=__doc__)
    parser.add_argument("operations", nargs="*", metavar="OPERATION", help="all by default")
    parser.add_argument("--seconds", type=float, default=1.0, help="the time for each trial")
    options = parser.parse_args()
    if unknown := set(options.operations) - set(TRIALS):
        parser.error(f"no operation named {', '.join(unknown)}; there are {', '.join(TRIALS)}")
    print(f"{'seconds for each':26}{'current':>10}{'fitted':>10}{'ratio':>8}")
    for operation in options.operations or TRIALS:
        current = SECONDS_PER[operation]
        try:
            price = fitted(operation, options.seconds)
        except RuntimeError as error:  # The GPU's trials need a card.
            print(f"{operation:26}{current:10.2g}  {str(error).partition(';')[0]}")
        else:
            print(f"{operation:26}{current:10.2g}{price:10.2g}{price / current:8.2f}", flush=True)


if __name__ == "__main__":
    main()
