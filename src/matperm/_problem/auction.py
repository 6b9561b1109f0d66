"""Bertsekas's auction, used only to bring prices near their final values.

Shortest paths move prices one row at a time, which is slow when whole regions must move together,
as in geometric and product-form weights. Bidding in coarse and then finer steps does that quickly.
"""

import numpy as np

from matperm._kernels.compile import hot
from matperm._problem.market import TIE, Market, listed, relist
from matperm._problem.square import Square
from matperm._problem.structure import FREE

_REFINEMENT = 4
# Rounds stop at this share of the first step; shortest paths then finish in a few reads a row.
_FINEST = 1e-2
# A round that needs more bids than this has too fine a step, which then doubles.
_BIDS_PER_ROW = 64
_MOST_ROUNDS = 40
# A row whose second choice is masked by -1e30 must not bid that much: it would swamp all prices.
_LARGEST_BID = 16


@hot
def _bid_round(square: Square, market: Market, step: float, bids: int) -> int:
    """Let free rows outbid owners; return the bids left, which is 0 if some rows are still free."""
    price, owner = market.price, market.owner
    for first in range(price.size):
        row = first if market.col_of_row[first] == FREE else FREE
        while row != FREE and bids:
            best, second, best_col = -np.inf, -np.inf, FREE
            for place in listed(square, row):
                offer = market.listed_logs[place] - price[market.listed_cols[place]]
                best_col = market.listed_cols[place] if offer > best else best_col
                best, second = max(best, offer), max(second, min(best, offer))
            if best < market.unlisted_bound[row] - step:
                relist(square, market, row)
                continue
            lead = max(0.0, best - max(second, market.unlisted_bound[row]))
            price[best_col] += min(lead, _LARGEST_BID * step) + step
            market.col_of_row[row] = best_col
            row, owner[best_col] = owner[best_col], row
            if row != FREE:
                market.col_of_row[row] = FREE
            bids -= 1
    return bids


@hot
def improve_prices(square: Square, market: Market, step: float) -> None:
    """``step`` is a guess at how far prices must move. This leaves the assignment meaningless."""
    step = max(step, TIE)
    finest = _FINEST * step
    for _ in range(_MOST_ROUNDS):
        if _bid_round(square, market, step, _BIDS_PER_ROW * market.price.size):
            step /= _REFINEMENT
            if step < finest:
                return
            for row in range(market.price.size):
                market.col_of_row[row], market.owner[row] = FREE, FREE
        else:
            step *= 2
