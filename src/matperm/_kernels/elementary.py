"""Careful arithmetic on lanes: sums, and exp and log to about an ulp."""

import math

from matperm._kernels.compile import hot
from matperm._kernels.lanes import Lanes, add_bits, broadcast, maximum, shift_bits, where_less

# ln 2 in two parts; the first has enough trailing zeros to multiply an exponent exactly.
_LN2_HIGH = 6.93147180369123816490e-01
_LN2_LOW = 1.90821492927058770002e-10
_MANTISSA_BITS = 52
_BIAS = 1023
# Adding this to a small number rounds it, and leaves the integer in the low bits.
ROUNDER = 1.5 * 2.0**_MANTISSA_BITS
_ROUNDER_BITS = 0x4338000000000000
# Adding this to a bit pattern moves the exponent's step from mantissa 2 to mantissa √2.
_STEP_AT_ROOT_TWO = 0x3FF0000000000000 - 0x3FE6A09E667F3BCD
_SMALLEST_NORMAL = 2.0**-1022
_LOG_SMALLEST = -708.0
_EXP_SERIES = tuple(1 / math.factorial(power) for power in range(13, -1, -1))
_ATANH_SERIES = tuple(2 / power for power in range(21, 1, -2))


@hot
def add_exactly(total: Lanes, lost: Lanes, term: Lanes) -> tuple[Lanes, Lanes]:
    """Knuth's error-free sum, also of floats: ``lost`` gathers what rounding takes away."""
    new = total + term
    taken = new - total
    return new, lost + ((total - (new - taken)) + (term - taken))


@hot
def clamped(x: Lanes, limit: float) -> Lanes:
    """The nearest values within ``limit`` of 0."""
    return where_less(x, limit, maximum(x, -limit), limit)


@hot
def _polynomial(x: Lanes, coefficients: tuple[float, ...]) -> Lanes:
    value = broadcast(coefficients[0])
    for index in range(1, len(coefficients)):
        value = value * x + coefficients[index]
    return value


@hot
def _power_of_two(exponent: Lanes) -> Lanes:
    return shift_bits(exponent + (ROUNDER + _BIAS), _MANTISSA_BITS)


@hot
def exp(x: Lanes) -> Lanes:
    """For x up to 709. Results too small for a normal float are 0."""
    finite = maximum(_LOG_SMALLEST, x)
    exponent = (finite * (1 / math.log(2)) + ROUNDER) - ROUNDER
    rest = finite - exponent * _LN2_HIGH - exponent * _LN2_LOW
    value = _polynomial(rest, _EXP_SERIES) * _power_of_two(exponent)
    return where_less(x, _LOG_SMALLEST, 0.0, value)


@hot
def log(x: Lanes) -> Lanes:
    """As ``numpy.log``: -inf at 0, and NaN below it."""
    # Bring both ends of the range inward, where the inverse power of two is a normal float.
    lift = where_less(x, _SMALLEST_NORMAL, 64.0, where_less(x, 2.0**1000, 0.0, -64.0))
    lifted = x * _power_of_two(lift)
    biased = shift_bits(add_bits(lifted, _STEP_AT_ROOT_TWO), -_MANTISSA_BITS)
    exponent = add_bits(biased, _ROUNDER_BITS) - (ROUNDER + _BIAS)
    excess = lifted * _power_of_two(0.0 - exponent) - 1.0
    # log(1 + excess) = 2 atanh(ratio), arranged so that the leading term is exact.
    ratio = excess / (2.0 + excess)
    tail = ratio * ratio * _polynomial(ratio * ratio, _ATANH_SERIES)
    exponent -= lift
    value = exponent * _LN2_HIGH + (excess - (ratio * (excess - tail) - exponent * _LN2_LOW))
    value = where_less(0.0, x, value, where_less(x, 0.0, math.nan, -math.inf))
    return where_less(x, math.inf, value, x)
