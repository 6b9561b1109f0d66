"""The sum-product rule at one node, on lanes of edges or on single floats.

A message offers a node three things: ``out``, a column for its row; ``into``, a row for its column;
and ``closed``, the weight of swapping with the sender less ``out * into``. So written, all three
simply add up over neighbours, none is ever negative, and the node's weight is
``closed + out * into``.
"""

from typing import NamedTuple

from matperm._kernels.compile import jitable
from matperm._kernels.lanes import Lanes

# Taking one message from a sum cancels when that message is nearly all of it. Keeping this share
# of the sum bounds the harm: it adds a way to stay unassigned with about this probability.
LEAK = 2.0**-46


class Offer(NamedTuple):
    out: Lanes
    into: Lanes
    closed: Lanes


@jitable
def plus(first: Offer, second: Offer) -> Offer:
    return Offer(first.out + second.out, first.into + second.into, first.closed + second.closed)


@jitable
def without(whole: Offer, part: Offer) -> Offer:
    return Offer(
        (whole.out - part.out) + LEAK * whole.out,
        (whole.into - part.into) + LEAK * whole.into,
        (whole.closed - part.closed) + LEAK * whole.closed,
    )


@jitable
def weight(offers: Offer) -> Lanes:
    return offers.closed + offers.out * offers.into


@jitable
def message(others: Offer, giving: Lanes, taking: Lanes) -> Offer:
    """What a node offers one neighbour, given its ``others``' offers.

    ``giving`` is the weight of its row with the neighbour's column, and ``taking`` the reverse.
    """
    share = 1.0 / weight(others)
    giving, taking = giving * share, taking * share
    return Offer(taking * others.out, giving * others.into, giving * others.closed * taking)


@jitable
def beliefs(others: Offer, offer: Offer, whole_weight: Lanes) -> Offer:
    """The probabilities that a node accepts only an offer's column, only its row, or both."""
    share = 1.0 / whole_weight
    return Offer(
        offer.out * others.into * share, offer.into * others.out * share, weight(offer) * share
    )


@jitable
def flow_variance(belief: Offer) -> Lanes:
    """Of the rows that cross an edge one way, less those that cross it the other way."""
    net = belief.out - belief.into
    return belief.out + belief.into - net * net
