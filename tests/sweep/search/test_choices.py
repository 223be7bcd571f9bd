"""A search's choices, on made-up scores whose best setting is known."""

import numpy as np
import pytest

from jaxstop.sweep.runs.one_run import Trained
from jaxstop.sweep.search.rounds import Search
from jaxstop.sweep.spec.sections import read_specs
from jaxstop.sweep.study import Study

RATES = {"low": 0.0, "high": 1.0}


class Scripted(Search):
    """Its runs score `function(point, share of the steps, rng)`, and nothing is compiled."""

    runs_at_once = 4

    def __init__(self, function, optimizer, trials, seed, **sections):
        spec = read_specs({"optimizer": {"steps": 16, **optimizer}, **sections})
        super().__init__(Study(spec, 0, None), trials, seed)
        self._function, self._rng, self._narrowest = function, np.random.default_rng(seed), 32
        for _ in self.rounds():
            pass

    def train(self, points, seeds, first, last, states=None):
        scores = [[self._function(point, last / 16, self._rng)] * 3 for point in points]
        return Trained(
            np.float32(scores), np.zeros((len(points), 20)), *[self.blank_states(len(points))] * 2
        )

    def _runner(self, point):
        return self

    def blank_states(self, count):
        return np.zeros((count, 1), np.float32)

    @property
    def winner(self):
        return self.trials.points[self.finalists()[0]]


def test_the_sampler_gets_far_nearer_to_a_peak_than_uniform_draws_do():
    def peak(point, share, rng):
        return -np.linalg.norm(point - 0.3)

    optimizer = {"learning_rate": RATES, "b1": RATES, "b2": RATES, "eps": RATES}
    found = [peak(Scripted(peak, optimizer, 256, seed).winner, 1, None) for seed in range(10)]
    uniform = np.linalg.norm(np.random.default_rng(0).random((100, 256, 4)) - 0.3, axis=2).min(1)
    assert -np.mean(found) < uniform.mean() / 2


def test_a_race_finds_the_best_where_one_seed_mostly_would_not():
    def noisy(point, share, rng):
        return (point[0] == 3) + rng.normal()

    optimizer = {"learning_rate": np.linspace(0.1, 1, 8).tolist()}
    searches = [Scripted(noisy, optimizer, 256, seed, tune={"rungs": 1}) for seed in range(40)]
    at_first = [each.trials.at_rung(np.arange(8), 0).argmax() for each in searches]
    assert (
        np.mean([x.trials.points[n, 0] == 3 for x, n in zip(searches, at_first, strict=True)]) < 0.6
    )
    assert np.mean([each.winner[0] == 3 for each in searches]) > 0.85


def test_slow_starters_can_win():
    def slow(point, share, rng):
        return point[0] if share == 1 else -point[0]

    winners = [Scripted(slow, {"learning_rate": RATES}, 256, seed).winner[0] for seed in range(10)]
    assert np.median(winners) > 0.8


def test_halving_spares_most_of_the_training_where_early_scores_tell():
    search = Scripted(lambda point, *_: point[0], {"learning_rate": RATES}, 1024, 0)
    assert search.trials.steps.sum() < 0.3 * 1024 * 16
    assert search.winner[0] == search.trials.points[:, 0].max()


@pytest.mark.parametrize("seed", range(3))
def test_every_point_of_a_space_of_shapes_is_tried_once(seed):
    policy = {
        "kind": ["logistic", "mlp"],
        "width": {"low": 1, "high": 5},
        "per_stage": [True, False],
    }
    optimizer = {"learning_rate": [0.1, 0.2, 0.3]}
    search = Scripted(lambda *x: x[2].random(), optimizer, 256, seed, policy=policy)
    assert search.trials.count == len(search.trials.seen) == (1 + 5) * 2 * 3


def test_further_seeds_are_those_that_the_spec_lacks():
    search = Scripted(lambda *_: 0, {"learning_rate": [0.1, 0.2]}, 2, 0, seeds=[5, 0, 2, 3])
    assert search.further_seeds(np.arange(5)).tolist() == [1, 4, 6, 7, 8]
