"""Joint probabilistic data association for Stone Soup trackers."""

import datetime
import math
from collections.abc import Iterable, Mapping
from typing import Any

import numpy as np
from stonesoup.base import Property
from stonesoup.dataassociator.probability import JPDA
from stonesoup.types.hypothesis import SingleProbabilityHypothesis
from stonesoup.types.multihypothesis import MultipleHypothesis
from stonesoup.types.numeric import Probability
from stonesoup.types.track import Track

from matperm._api.permanent import permanent
from matperm._api.result import Result
from matperm._planning.methods import Auto, Method, as_method
from matperm._problem.weights import Weights

__all__ = ["JPDAwithPermanent"]


class JPDAwithPermanent(JPDA):  # type: ignore[misc]
    """A replacement for ``JPDA`` that scales to crowded scenes.

    The association probabilities are the marginals of a permanent. By default they are exact for
    each cluster of tracks that fits the scan's budget, and estimated for the others.

    Attributes:
        result: The last scan's ``matperm.Result``, whose ``kind`` says whether it was exact.
        errors: For each track of the last scan, the 95% half-width of each hypothesis's
            probability, in their order. It is None for a Bethe method.
    """

    method: str | Method = Property(
        default="auto", doc="As for ``matperm.permanent``: a name or a settings object."
    )
    seconds: float = Property(
        default=0.25,
        doc='Each scan\'s budget if ``method`` is "auto", as ``matperm.Auto`` counts it.',
    )

    result: Result | None = None
    errors: dict[Track, list[float]] | None = None

    def __init__(self, *args: Any, **kwargs: Any) -> None:
        super().__init__(*args, **kwargs)
        self._settings()  # Bad settings are refused now, not at the first scan.

    def _settings(self) -> Method:
        return Auto(seconds=self.seconds) if self.method == "auto" else as_method(self.method)

    def associate(
        self,
        tracks: Iterable[Track],
        detections: Iterable[Any],
        timestamp: datetime.datetime,
        **kwargs: Any,
    ) -> dict[Track, MultipleHypothesis]:
        """Each track's hypotheses, with their probabilities given all the other tracks.

        Raises:
            InfeasibleError: Tracks that cannot be missed outnumber the detections in their gates.
        """
        hypotheses = self.generate_hypotheses(tracks, detections, timestamp, **kwargs)
        rows, cols, logs = _hypothesis_weights(hypotheses)
        seen = cols >= 0
        log_missed = np.full(len(hypotheses), -math.inf)
        log_missed[rows[~seen]] = logs[~seen]
        weights = Weights.from_pairs(
            rows[seen],
            cols[seen],
            logs[seen],
            (len(hypotheses), cols.max(initial=-1) + 1),
            log=True,
            unmatched_rows=log_missed,
            unmatched_cols=0.0,  # The hypothesiser has divided by the density of clutter.
            row_labels=[track.id for track in hypotheses],
        )
        self.result = result = permanent(weights, self._settings(), marginals=True)
        probabilities = result.unmatched_rows[rows]
        if seen.any():
            probabilities[seen] = result.marginals[rows[seen], cols[seen]]
        self.errors = _errors(hypotheses, result.marginal_error, rows, cols)
        return _reweighted(hypotheses, probabilities)


def _errors(
    hypotheses: Mapping[Track, MultipleHypothesis], by_pair: Any, rows: Any, cols: Any
) -> dict[Track, list[float]] | None:
    if by_pair is None:
        return None
    # A miss has what the track's detections leave, so it errs by no more than they do together.
    errors, seen = np.minimum(by_pair.sum(axis=1), 1.0)[rows], cols >= 0
    if seen.any():
        errors[seen] = by_pair[rows[seen], cols[seen]]
    flat = iter(errors.tolist())
    return {track: [next(flat) for _ in options] for track, options in hypotheses.items()}


def _hypothesis_weights(hypotheses: Mapping[Track, MultipleHypothesis]) -> tuple[Any, Any, Any]:
    """Each hypothesis's track, its detection or -1 for a miss, and its log weight."""
    rows, cols, logs = [], [], []
    columns: dict[int, int] = {}
    for row, options in enumerate(hypotheses.values()):
        for option in options:
            rows.append(row)
            cols.append(columns.setdefault(id(option.measurement), len(columns)) if option else -1)
            logs.append(Probability(option.probability).log_value)
    return np.array(rows, int), np.array(cols, int), np.array(logs, float)


def _reweighted(
    hypotheses: Mapping[Track, MultipleHypothesis], probabilities: Any
) -> dict[Track, MultipleHypothesis]:
    """The hypotheses are copied, since a hypothesiser may keep the ones that it returns."""
    with np.errstate(divide="ignore"):
        logs = iter(np.log(probabilities).tolist())
    return {
        track: MultipleHypothesis(
            [
                SingleProbabilityHypothesis(
                    option.prediction,
                    option.measurement,
                    Probability(next(logs), log_value=True),
                    option.measurement_prediction,
                )
                for option in options
            ]
        )
        for track, options in hypotheses.items()
    }
