"""What work costs, in seconds of one core: every constant that depends on the machine.

They are fixed, so that a plan and its answer do not depend on load, workers or the clock. They are
for one Zen 5 core with AVX-512, and the GPU's for an H100. Those of Python's fixed costs are
for a cold cache, and so are above what a timing in a loop gives.
``python -m benchmarks.refit`` measures them again.
"""

import math
from collections.abc import Callable, Mapping

# The price of each operation that an algorithm counts.
SECONDS_PER = {
    # Python's time to set one block up for an exact algorithm.
    "block setup": 2e-4,
    # And to run it for one more prime, or vector of primes.
    "residue pass": 2e-5,
    "scanned slot": 1e-7,
    "scaled entry": 4e-9,
    "drawn choice": 4e-8,
    "glynn multiplication": 1.3e-10,
    "glynn coefficient": 3e-10,
    "glynn minors setup": 1e-4,
    # Glynn's formula for signed entries, in each of its arithmetics.
    "real multiplication": 3.8e-10,
    "complex multiplication": 9e-10,
    "modular multiplication": 6e-10,
    "gpu launch": 5e-4,
    "gpu factor": 6.5e-14,
    "subset update": 2.5e-10,
    "subset pass": 2e-8,
    "subset scalar update": 5e-10,
    "subset residue update": 8e-10,
    "tree step": 5e-10,
    # Kasteleyn's method: calling SciPy, the passes over an entry, the factors and the inverse, a
    # step of a factorisation modulo primes, and for a draw one row and one update of a front.
    "planar setup": 1e-3,
    "planar entry": 1e-6,
    "planar update": 2.5e-8,
    "planar residue update": 3.5e-9,
    "planar drawn row": 3e-7,
    "planar drawn update": 6e-11,
    # Rook numbers: one product of polynomials, one of their coefficients, and one for marginals.
    "rook gate": 3e-6,
    "rook coefficient": 1.5e-8,
    "rook marginal gate": 2.5e-8,
    # A whole run of belief propagation, with the usual few dozen sweeps, for each slot.
    "propagated slot": 3e-7,
    # One sweep of a slow run, without its Newton steps.
    "slowly swept slot": 6e-9,
    # The same for small blocks in the compiled loop, without and with their proven bounds.
    "quickly propagated slot": 5e-8,
    "quickly bounded slot": 1.8e-7,
    # The loop correction, on top of that: each slot, and one multiplication in its factorisation.
    # That is for the many small fronts of a sparse block. One dense front is ten times as fast.
    "corrected slot": 3e-8,
    "front multiplication": 2e-10,
    "bounds setup": 1e-3,
    # One entry in one sweep of scaling or of bounds, and one edge in one Newton step.
    "scaling update": 3e-9,
    "newton edge": 5e-8,
    # Sequential Monte Carlo: setting a block up, one state at one step, and judging some runs.
    "smc setup": 8e-4,
    "smc setup slot": 1e-7,
    "smc state": 1.4e-8,
    "smc word": 8e-10,
    "smc choice": 2.3e-10,
    "smc term": 1.25e-10,
    "smc batch": 1e-4,
    # The Markov chain: starting a walk, and one pick while its table is in the fastest cache.
    "chain walk": 5e-5,
    "chain walk slot": 1.5e-9,
    "chain step": 1.1e-8,
    "chain table slot": 2e-8,
    # Turning all the walks' counts into marginals and their errors.
    "tallied slot": 3e-8,
    # One slot in one iteration of the tilt of marginals.
    "tilted slot": 2e-9,
    # What a step of thermodynamic integration adds to the chain's.
    "annealing step": 3e-9,
    # The split, a best assignment, and the block's padded form.
    "assigned slot": 2.8e-8,
    "assigned row": 4e-7,
    "rejection pick": 1e-8,
}
PROPAGATION_BYTES_PER_SLOT, SMC_BYTES_PER_SLOT = 100, 120
# The loop correction's marginals take this many times its value's time, and it this much memory.
CORRECTED_MARGINALS_SLOWDOWN, CORRECTED_BYTES_PER_SLOT = 4, 400
# The default corrects no block that would need more than the first figure for each entry, unless it
# needs less than the second in all.
MOST_BYTES_PER_ENTRY, HARMLESS_BYTES = 200, 5e8
# A line's entries past this many are only streamed through, and so cost less time and memory.
LONG_LINE = 100
# A population of this many bytes takes twice as long for each state.
CACHE_BYTES = 4e7
# A chain on this many scattered columns finds half in the cache, and waits this long for another.
_CACHED_COLUMNS, _MEMORY_SECONDS = 1.8e5, 1.2e-7
# Proven bounds with belief propagation take this many times its own time, and this much memory.
BOUNDED_SLOWDOWN, BOUNDED_BYTES_PER_SLOT = 3, 130

# A block that leaves the quick pass spends about this long in Python before its work starts.
PYTHON_BLOCK_SECONDS = 1.5e-3
# No inexact algorithm answers a block faster than this, even in a compiled loop.
LEAST_INEXACT_SECONDS = 1e-4
# Reading a small block and writing its answer takes about this long.
READING_SECONDS = 5e-6
# The quick passes for counts and draws save less, so they take only blocks within these times.
QUICK_COUNT_SECONDS, QUICK_DRAW_SECONDS = 4e-4, 3e-4
# An exact value within this time, and this much for each slot, costs about what bounds would.
BOUNDS_SECONDS, BOUNDS_SECONDS_PER_SLOT = 3e-3, 3e-6

# A chunk of the quick pass hides Python and a thread's wake-up, and still stays in the cache.
CHUNK_SECONDS = 1e-3
# A kernel returns after this long, so that Ctrl-C is heard.
CALL_SECONDS = 0.2
# Blocks briefer than the first time share a worker, in batches of about the second.
BRIEF_SECONDS, BATCH_SECONDS = 0.5, 0.05
# A choice that may not depend on the workers assumes this many.
USUAL_WORKERS = 8
# No run is this long, and its work still fits in a kernel's integers.
_LONGEST_SECONDS = 1e9


def seconds_of(work: Mapping[str, float]) -> float:
    return sum(SECONDS_PER[operation] * times for operation, times in work.items())


def allowance_of(seconds: float) -> Callable[[str], float]:
    """How often each operation could be done in this time."""
    return lambda operation: seconds / SECONDS_PER[operation]


def whole_allowance(operation: str, seconds: float) -> int:
    return round(min(seconds, _LONGEST_SECONDS) / SECONDS_PER[operation])


def slowdown(n_slots: float) -> float:
    """Work that fills fresh arrays slows as they outgrow the cache, and then the memory in hand."""
    return 1 + 4 * n_slots / (n_slots + 5e6)


def sweep_slowdown(n_slots: float) -> float:
    """Sweeps go over the same arrays again and again, and so slow less."""
    return math.sqrt(slowdown(n_slots))


def chain_step_seconds(n_entries: float, cols_in_use: float) -> float:
    """Picks are fetched ahead, but a step must wait for its column if the cache lacks it."""
    missed = cols_in_use**2 / (cols_in_use**2 + _CACHED_COLUMNS**2)
    fetching = 1 + 2.2 * n_entries / (n_entries + 2.5e6)
    return SECONDS_PER["chain step"] * fetching + _MEMORY_SECONDS * missed


def corrected_bytes(n_slots: int, n_lines: int) -> float:
    """Long lines are thinned, and their other entries need only belief propagation's memory."""
    extra = CORRECTED_BYTES_PER_SLOT - PROPAGATION_BYTES_PER_SLOT
    return PROPAGATION_BYTES_PER_SLOT * n_slots + extra * min(n_slots, LONG_LINE * n_lines)


def quick_seconds_per_slot(side: int) -> float:
    """The exact quick pass's time, for members whose shorter side is this long."""
    # A larger member is quick only if it falls apart, and then mostly into tiny blocks.
    return 3e-9 if side < 10 else 3e-9 * 1.7 ** (side - 10) if side <= 22 else 1e-7
