"""The 95% intervals cover the truth in simulation, also with few scenes and few events."""

import numpy as np
import pytest

from milemark.metrics.comparison import differences
from milemark.metrics.endurance import INCIDENTS_PER_COLLISION
from milemark.metrics.resampling import event_rate_interval, mean_intervals, scene_sums
from milemark.metrics.scores import BINS, RANGES, wasserstein, wasserstein_intervals

TRIALS = 300
ENOUGH = 0.93  # 95%, less the noise of so many trials


def coverage(intervals, truth):
    return np.mean([low <= truth <= high for low, high in intervals])


def scenes_of(random, count):
    """Each agent's scene. Scenes have 7 agents on average, and a few have dozens."""
    return np.repeat(np.arange(count), random.geometric(1 / 7, count))


def chances(random, scenes, shared):
    """Uniform numbers [agents, TRIALS]. In a share of the scenes, all agents have the same."""
    own, common, mixing = random.random((3, len(scenes), TRIALS))
    return np.where(mixing[scenes] < shared, common[scenes], own)


def interval_of(values, scenes):
    return mean_intervals(scene_sums(np.array(values, float)[:, None], scenes), ["share"])[0]


@pytest.mark.parametrize(
    ("events", "of", "exact"),
    [(4, 9, [0.137, 0.788]), (0, 20, [0, 0.168]), (20, 20, [0.832, 1]), (50, 100, [0.398, 0.602])],
)
def test_with_an_agent_in_each_scene_a_rate_has_clopper_and_pearsons_interval(events, of, exact):
    assert interval_of(np.arange(of) < events, np.arange(of)) == pytest.approx(exact, abs=0.02)


def test_scenes_that_agree_by_chance_give_no_narrow_interval():
    low, high = interval_of([1, 0, 1, 0, 1, 1, 0, 0, 0], np.repeat([0, 1], [2, 7]))
    assert low < 0.2 and high > 0.8


@pytest.mark.parametrize("count", [2, 5, 20, 100])
@pytest.mark.parametrize(("rate", "shared"), [(0.01, 0), (0.03, 1), (0.5, 0.3), (0.97, 0.3)])
def test_rates_are_covered(count, rate, shared):
    random = np.random.default_rng(0)
    scenes = scenes_of(random, count)
    sums = scene_sums((chances(random, scenes, shared) < rate).astype(float), scenes)
    assert coverage(mean_intervals(sums, ["share"] * TRIALS), rate) >= ENOUGH


@pytest.mark.parametrize("count", [5, 20, 100])
def test_skewed_distances_are_covered(count):
    random = np.random.default_rng(0)
    scenes = scenes_of(random, count)
    of_scene, of_agent = random.lognormal(0, 0.6, (2, len(scenes), TRIALS))
    sums = scene_sums(of_scene[scenes] * of_agent, scenes)
    assert coverage(mean_intervals(sums, ["amount"] * TRIALS), np.exp(0.6**2)) >= ENOUGH


@pytest.mark.parametrize("count", [3, 10, 30, 100])
@pytest.mark.parametrize(
    ("mended", "broken", "shared"),
    [(0.02, 0, 0), (0.04, 0.01, 1), (0.1, 0.1, 0.3), (0.3, 0.05, 0.3)],
)
def test_paired_differences_are_covered(count, mended, broken, shared):
    random = np.random.default_rng(0)
    scenes = scenes_of(random, count)
    luck = chances(random, scenes, shared)
    first, second = (luck > mended).astype(float), (luck < 1 - broken).astype(float)
    found = differences(first, second, scenes, tuple(map(str, range(TRIALS))))
    assert coverage([own["interval"] for own in found.values()], mended - broken) >= ENOUGH


@pytest.mark.parametrize(("worlds", "due"), [(1, 3), (4, 0.5), (4, 40), (100, 3), (100, 300)])
def test_incidents_per_km_are_covered_though_they_come_in_pairs_and_worlds_differ(worlds, due):
    """`due` accidents are expected in all. Four in five are collisions of two cars."""
    random = np.random.default_rng(0)
    km = random.uniform(2, 10, worlds)
    accidents = random.poisson(due * km / km.sum() * random.gamma(1, 1, (TRIALS, worlds)))
    incidents = accidents + random.binomial(accidents, 0.8)
    intervals = [event_rate_interval(own, km, INCIDENTS_PER_COLLISION) for own in incidents]
    assert coverage(intervals, 1.8 * due / km.sum()) >= ENOUGH


@pytest.mark.parametrize(("count", "shift"), [(5, 0), (5, 4), (30, 0), (30, 4)])
def test_the_distance_between_distributions_is_covered_even_if_it_is_zero(count, shift):
    def counts(scenes):
        centres = random.normal(40, 8, (scenes, 1, 1, 1)) + random.normal(0, 3, (scenes, 2, 1, 1))
        centres[:, 0] += shift
        return np.exp(-np.square(np.arange(BINS) - centres) / 20).repeat(len(RANGES), axis=2)

    random = np.random.default_rng(0)
    assert wasserstein(counts(5000).sum(axis=0))[0] == pytest.approx(shift / 2, abs=0.1)
    intervals = [wasserstein_intervals(counts(count))[0] for _ in range(60)]
    assert coverage(intervals, shift / 2) >= ENOUGH
