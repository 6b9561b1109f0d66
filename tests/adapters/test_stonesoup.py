import datetime

import numpy as np
import pytest

import matperm
from benchmarks import families
from benchmarks.suites.adapters import NOW, Scan

pytest.importorskip("stonesoup")
from stonesoup.dataassociator import probability
from stonesoup.dataassociator.probability import JPDA, JPDAwithLBP
from stonesoup.deleter.time import UpdateTimeStepsDeleter
from stonesoup.hypothesiser.probability import PDAHypothesiser
from stonesoup.initiator.simple import SimpleMeasurementInitiator
from stonesoup.models.measurement.linear import LinearGaussian
from stonesoup.models.transition.linear import RandomWalk
from stonesoup.predictor.kalman import KalmanPredictor
from stonesoup.tracker.simple import MultiTargetMixtureTracker
from stonesoup.types.detection import Detection
from stonesoup.types.state import GaussianState
from stonesoup.types.track import Track
from stonesoup.updater.kalman import KalmanUpdater

from matperm.stonesoup import JPDAwithPermanent

SENSOR = LinearGaussian(1, [0], np.array([[0.5]]))
UPDATER = KalmanUpdater(SENSOR)


def hypothesiser(prob_detect=0.9, prob_gate=0.9999, clutter=0.01):
    return PDAHypothesiser(
        KalmanPredictor(RandomWalk(0.2)), UPDATER, clutter, prob_detect, prob_gate
    )


def scene(track_places, detection_places):
    """Each innovation has variance 1."""
    tracks = [Track([GaussianState([x], [[0.5]], NOW)]) for x in track_places]
    return tracks, [Detection([x], timestamp=NOW) for x in detection_places], NOW


def assert_same(found, expected):
    assert found.keys() == expected.keys()
    for track in expected:
        for ours, theirs in zip(found[track], expected[track], strict=True):
            assert type(ours) is type(theirs)
            assert ours.measurement is theirs.measurement or not (ours or theirs)
            assert ours.prediction.state_vector == theirs.prediction.state_vector
            assert ours.measurement_prediction is theirs.measurement_prediction
            assert float(ours.probability) == pytest.approx(float(theirs.probability), abs=1e-9)


@pytest.mark.parametrize("n_tracks", [0, 1, 4])
@pytest.mark.parametrize("n_detections", [0, 1, 5])
@pytest.mark.parametrize("clutter", [0.01, None])
def test_small_scenes_match_jpda(n_tracks, n_detections, clutter):
    rng, maker = np.random.default_rng(n_tracks + n_detections), hypothesiser(clutter=clutter)
    scan = scene(8 * rng.random(n_tracks), 10 * rng.random(n_detections))
    ours = JPDAwithPermanent(maker)
    assert_same(ours.associate(*scan), JPDA(maker).associate(*scan))
    assert ours.result.kind == "exact"


@pytest.mark.parametrize("method", ["auto", "modified_bethe", "loop_corrected"])
def test_two_tracks_one_sigma_apart(method):
    scan, maker = scene([0, 1], [0, 1]), hypothesiser(prob_detect=0.99, clutter=0.001)

    def keeps_its_own(associator):
        return float(associator.associate(*scan)[scan[0][0]][scan[1][0]].probability)

    assert keeps_its_own(JPDAwithPermanent(maker, method)) == pytest.approx(0.731, abs=1e-3)
    assert keeps_its_own(JPDAwithLBP(maker)) > 0.99


def test_certain_detection():
    maker = hypothesiser(prob_detect=1, prob_gate=1)
    scan = scene([0, 1, 2.5], [0.2, 1, 2, 4])
    assert_same(JPDAwithPermanent(maker).associate(*scan), JPDA(maker).associate(*scan))
    tracks, detections, _ = scene([0, 1], [0.5])
    with pytest.raises(matperm.InfeasibleError, match=tracks[0].id):
        JPDAwithPermanent(maker).associate(tracks, detections, NOW)


def test_a_tracker_follows_the_same_paths_as_with_jpda():
    rng, scans = np.random.default_rng(0), []
    for step in range(12):
        time = NOW + datetime.timedelta(seconds=step)
        places = np.array([0.4 * step, 5 - 0.4 * step, 12]) + 0.5 * rng.standard_normal(3)
        seen = places[rng.random(3) < 0.9]
        scans.append((time, {Detection([x], time, SENSOR) for x in seen}))

    def paths(associator):
        initiator = SimpleMeasurementInitiator(GaussianState([0], [[1]]), SENSOR)
        tracker = MultiTargetMixtureTracker(
            initiator, UpdateTimeStepsDeleter(3), scans, associator(hypothesiser()), UPDATER
        )
        return [sorted(float(t.state_vector[0, 0]) for t in tracks) for _, tracks in tracker]

    ours, theirs = paths(JPDAwithPermanent), paths(JPDA)
    assert len(ours[-1]) >= 3
    np.testing.assert_allclose(np.concatenate(ours), np.concatenate(theirs), atol=1e-9)


@pytest.mark.skipif(not hasattr(probability, "JPDAwithEHM2"), reason="needs Stone Soup 1.7")
def test_many_tracks_match_ehm2_and_the_hypotheses_are_left_alone():
    scan = Scan(*families.scene(np.random.default_rng(0), 200, 0.02))
    before = [option.probability for options in scan.hypotheses.values() for option in options]
    found = scan.probabilities(JPDAwithPermanent(scan))
    assert before == [o.probability for options in scan.hypotheses.values() for o in options]
    np.testing.assert_allclose(found, scan.probabilities(probability.JPDAwithEHM2(scan)), atol=1e-9)


def test_a_crowd_beyond_the_budget_is_estimated():
    scan = Scan(*families.scene(np.random.default_rng(0), 200, 0.1))
    truth = scan.probabilities(JPDAwithPermanent(scan, "exact"))
    hurried = JPDAwithPermanent(scan, seconds=0.02)
    found = scan.probabilities(hurried)
    assert hurried.result.kind != "exact"
    np.testing.assert_allclose(found.sum(axis=1), 1, atol=1e-6)
    widths = np.concatenate(list(hurried.errors.values()))
    assert widths.min() > 0
    assert np.abs(found - truth).max() < widths.max() <= 1
    loopy = scan.probabilities(JPDAwithLBP(scan))
    assert np.linalg.norm(found - truth) < np.linalg.norm(loopy - truth) / 2


def test_settings_are_checked_at_once():
    with pytest.raises(ValueError, match="unknown method"):
        JPDAwithPermanent(hypothesiser(), "lbp")
    with pytest.raises(ValueError, match="seconds"):
        JPDAwithPermanent(hypothesiser(), seconds=0)
