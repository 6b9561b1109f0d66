"""Every output's probability for photons in a random interferometer."""

import itertools

import numpy as np
from scipy.special import factorial
from scipy.stats import unitary_group

import matperm


def outputs(photons, modes):
    """Every way to leave, as the number of photons in each mode."""
    ways = itertools.combinations_with_replacement(range(modes), photons)
    return np.array([np.bincount(way, minlength=modes) for way in ways])


def probabilities(unitary, entering, leaving):
    """For photons that are alike, with a bound on each probability's error."""
    found = matperm.signed_permanent(unitary, row_repeats=leaving, col_repeats=entering)
    size, orders = abs(found.value), factorial(entering).prod() * factorial(leaving).prod(axis=-1)
    return size**2 / orders, (2 * size + found.error) * found.error / orders


def classical_probabilities(unitary, entering, leaving):
    """For photons that can be told apart."""
    found = matperm.signed_permanent(abs(unitary) ** 2, row_repeats=leaving, col_repeats=entering)
    return found.value / factorial(leaving).prod(axis=-1)


def main():
    unitary, entering = unitary_group.rvs(8, random_state=0), [1, 1, 1, 1, 1, 0, 0, 0]
    leaving = outputs(5, 8)
    chances, errors = probabilities(unitary, entering, leaving)
    classical = classical_probabilities(unitary, entering, leaving)
    print(f"{len(leaving)} outputs; their sum is {chances.sum():.15f} ± {errors.sum():.0e}")
    is_bunched = leaving.max(axis=1) >= 3
    print(f"Three or more photons in one mode: {chances[is_bunched].sum():.3f}")
    print(f"The same if they can be told apart: {classical[is_bunched].sum():.3f}")
    print("Five samples:", *np.random.default_rng(0).choice(leaving, 5, p=chances), sep="\n")


if __name__ == "__main__":
    main()
