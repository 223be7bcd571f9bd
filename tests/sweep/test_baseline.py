import jax
import numpy as np
import pandas as pd
import pytest

import jaxstop as js

SORTER, GRID, KEY = js.MailSorter(), js.SigmoidGrid(), jax.random.key(0)


@pytest.mark.parametrize("chunk_size", [300, 5000])
def test_the_streamed_summary_is_that_of_the_whole_population(chunk_size):
    params_key, episodes_key = jax.random.split(KEY)
    population = js.random_params(GRID, params_key, np.arange(1001))
    rates = np.float64(js.rate(js.simulate(SORTER, GRID, population, episodes_key, 50)))
    result = js.random_baseline(
        SORTER, GRID, KEY, policies=1001, episodes=50, bin_width=0.5, chunk_size=chunk_size
    )
    assert result[:3] == pytest.approx((rates.max(), rates.min(), rates.mean()), rel=1e-12)
    np.testing.assert_allclose(result.best, population[rates.argmax()], atol=1e-6)
    counts, edges = np.histogram(rates, np.arange(0, 10.5, 0.5))
    assert result.histogram == {e: n for e, n in zip(edges, counts, strict=False) if n}


def test_a_problem_that_takes_no_time_is_refused():
    with pytest.raises(js.InputError, match="overhead"):
        js.random_baseline(js.MailSorter(0), GRID, KEY, policies=100, episodes=1)


@pytest.mark.parametrize("chunk_size", [70, 5000])
def test_fitted_bins_and_kept_scores_are_those_of_any_objective(chunk_size):
    params_key, episodes_key = jax.random.split(KEY)
    population = js.random_params(GRID, params_key, np.arange(1001))
    means = js.simulate(SORTER, GRID, population, episodes_key, 50)
    options = {"objective": lambda m: -1e-6 * m.time, "bin_width": None, "keep_scores": True}
    result = js.random_baseline(
        SORTER, GRID, KEY, policies=1001, episodes=50, chunk_size=chunk_size, **options
    )
    np.testing.assert_allclose(result.scores, -1e-6 * means.time, rtol=1e-6)
    assert 63 < np.ptp(result.scores) / result.bin_width < 128
    edges, counts = np.unique_counts(result.scores // result.bin_width * result.bin_width)
    assert result.histogram == dict(zip(edges.tolist(), counts, strict=True))


def test_the_race_finds_a_better_policy_than_the_luckiest_score():
    found = [
        js.random_baseline(SORTER, GRID, jax.random.key(seed), policies=50_000, episodes=10)
        for seed in range(5)
    ]
    population = js.random_params(GRID, jax.random.split(KEY)[0], np.arange(50_000))
    rates = jax.vmap(lambda params: SORTER.exact_rate(GRID, params))
    lucky, raced = (
        rates(np.array([getattr(x, name) for x in found])) for name in ("best", "winner")
    )
    assert raced.mean() > 1.05 * lucky.mean()
    assert np.quantile(rates(population), 0.999) < raced[0] <= rates(population).max() + 1e-5


def test_the_command_saves_its_winner_and_every_reward_and_time(cli, tmp_path):
    files = "--out", tmp_path / "winner.json", "--scores", tmp_path / "scores.csv"
    result = cli("baseline", "--policies", 2000, *files, "--json").json
    saved, scores = js.load_policy(files[1]), pd.read_csv(files[3])
    assert float(SORTER.exact_rate(saved.policy, saved.params)) == pytest.approx(
        result["best_exact"]
    )
    hard = SORTER.exact_rate(js.Hard(saved.policy), saved.params)
    assert result["deployed"]["low"] < hard < result["deployed"]["high"]
    np.testing.assert_allclose(scores.objective, scores.reward / scores.time, rtol=1e-6)
