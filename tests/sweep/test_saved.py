"""A finished study gives its runs, its policies on any problem, and its figures."""

import json
import shutil
from dataclasses import dataclass
from pathlib import Path

import jax
import jax.numpy as jnp
import numpy as np
import pandas as pd
import pytest
import sequential
from matplotlib.image import imread
from scipy import stats

import jaxstop as js
from jaxstop.sweep import evaluation
from jaxstop.sweep.study import Study
from tests.oracles import cascade_traces

RATE = "optimizer.learning_rate"
SPEC = {
    "seeds": 3,
    "problem": {"overhead": [0.5, 5.0]},
    "policy": {"high": [0.9, 1.1]},
    "optimizer": {"steps": 40, "learning_rate": [0.01, 0.1, 0.3]},
}


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    js.run_sweep(SPEC, out := tmp_path_factory.mktemp("saved"))
    return out


def exact(policy, problem):
    return np.array(problem.exact_means(js.Hard(policy.policy), policy.params))


def test_every_run_is_there_with_no_spec_and_no_training(folder, monkeypatch):
    monkeypatch.setattr(Study, "__init__", None)
    study = js.load_study(folder)
    pd.testing.assert_frame_equal(
        pd.DataFrame(study.results), rows := pd.read_csv(folder / "results.csv")
    )
    for _, row in rows[::5].iterrows():
        policy, overhead = study.policy(row.run), row["problem.overhead"]
        assert (policy.policy.high, policy.goal["overhead"]) == (row["policy.high"], overhead)
        assert exact(policy, js.MailSorter(overhead)) == pytest.approx([row.reward, row.time], 1e-5)
    with pytest.raises(js.InputError, match="run must be"):
        study.policy(len(rows))


def test_a_folder_with_no_results_or_a_sorted_table_is_refused(folder, tmp_path):
    shutil.copytree(folder, tmp_path, dirs_exist_ok=True)
    pd.read_csv(folder / "results.csv")[::-1].to_csv(tmp_path / "results.csv", index=False)
    with pytest.raises(js.InputError, match="has been edited"):
        js.load_study(tmp_path)
    (tmp_path / "summary.json").unlink()
    with pytest.raises(js.InputError, match="no results yet"):
        js.load_study(tmp_path)


def test_a_policy_on_a_simulator_has_intervals_that_cover_the_truth(folder):
    policy, problem = js.load_study(folder).policy(35), js.MailSorter(2.0, gain=0.05)
    reward, time = exact(policy, problem)
    truth = {"reward": reward, "cost": time - 2.0, "rate": reward / time}
    found = [js.evaluate(policy, problem, episodes=500, seed=x).intervals for x in range(60)]
    for name, value in truth.items():
        assert np.mean([x[name][0] < value < x[name][1] for x in found]) >= 0.85
    width = np.mean([np.ptp(x["reward"]) for x in found])
    assert width == pytest.approx(2 * 1.96 * np.sqrt(reward * (1 - reward) / 500), rel=0.1)


def test_a_spec_gives_the_test_of_its_study_in_any_number_of_parts(
    folder, cli, tmp_path, monkeypatch
):
    best = json.loads((folder / "summary.json").read_text())["best"][1]
    (path := tmp_path / "spec.toml").write_text("[problem]\noverhead = 5.0")
    monkeypatch.setattr(evaluation, "_ROWS_AT_ONCE", 200_000)
    result = cli("evaluate", folder / best["file"], path, "--json").json
    expected = [best["test"][name] for name in ("objective", "low", "high")]
    assert [result["rate"], *result["intervals"]["rate"]] == pytest.approx(expected, rel=1e-4)
    assert "95%" in cli("evaluate", folder / best["file"], path).out
    with pytest.raises(js.InputError, match=r"problem\.overhead varies"):
        js.evaluate(js.load_policy(folder / best["file"]), SPEC)
    with pytest.raises(js.InputError, match="needs the feature 'legibility'"):
        js.evaluate(js.load_policy(folder / best["file"]), sequential.problem(), episodes=10)


@pytest.mark.parametrize("stages", [3, 8])
def test_all_the_runs_score_on_a_changed_problem_as_each_does_alone(folder, stages):
    study, problem = js.load_study(folder), js.MailSorter(30.0, gain=0.02, stages=stages)
    rows = pd.DataFrame(study.evaluate(problem, episodes=2000, engine="fused"))
    for run in (0, 17, 35):
        alone = js.evaluate(study.policy(run), problem, episodes=2000)
        expected = [alone.rate, alone.reward, alone.cost + 30, alone.stages]
        assert list(rows.loc[run, ["objective", "reward", "time", "stages"]]) == pytest.approx(
            expected, 1e-4
        )
    assert study.evaluate(problem, [17], episodes=2000)["reward"] == pytest.approx(rows.reward[17])


def test_runs_of_a_table_score_on_another_log_when_their_own_is_gone(tmp_path):
    js.write_traces(cascade_traces(300), path := tmp_path / "log.csv")
    spec = {
        "problem": {"kind": "table", "path": path, "overhead": 2.0},
        "objective": {"kind": "price", "price": [0.05, 0.1]},
    }
    best = js.run_sweep(spec, tmp_path / "out", seed=3)["best"][1]
    study, other = js.load_study(tmp_path / "out"), cascade_traces(200, seed=1)
    assert js.evaluate(study.policy(1), spec).reward == pytest.approx(best["test"]["reward"])
    assert study.evaluate(spec)["objective"][1] == pytest.approx(best["test"]["objective"], 1e-5)
    with pytest.raises(js.InputError, match="Did you mean 'problem'"):
        study.evaluate({"problme": spec["problem"]})
    path.unlink()
    reward, cost, *_ = result = js.evaluate(js.load_policy(tmp_path / "out" / best["file"]), other)
    assert study.evaluate(other)["objective"][1] == pytest.approx(reward - 0.1 * (cost + 2), 1e-5)
    rewards = study.policy(1).replay(other).reward
    expected = tuple(stats.ttest_1samp(rewards, 0).confidence_interval())
    assert result.intervals["reward"] == pytest.approx(expected, abs=0.01)


def test_a_policy_that_picks_its_answer_is_paid_for_that(tmp_path):
    import wald

    bound = js.FittedPolicy.trained_on(wald.problem(), wald.Wald(), np.array(0.0))
    low, high = js.evaluate(bound, wald.problem(), episodes=20_000).intervals["reward"]
    assert low < stats.norm.cdf(wald.MEAN) < high


def drawn(axes):
    return {x.get_label(): x.lines[0].get_xydata() for x in axes.containers}


def test_a_plot_has_a_line_for_each_value_and_a_panel_for_each_task(folder):
    study, rows = js.load_study(folder), pd.read_csv(folder / "summary.csv")
    for axes, (_, task) in zip(
        study.plot(RATE, by="high").axes, rows.groupby("problem.overhead"), strict=True
    ):
        for high, line in task.groupby("policy.high"):
            np.testing.assert_allclose(drawn(axes)[str(high)][:, 1], line["mean"], 1e-6)
    (axes,) = study.plot(y="time", where={"overhead": "5", "high": 1.1}).axes
    assert axes.get_xlabel() == RATE
    np.testing.assert_allclose(*drawn(axes).values(), np.c_[0:3, rows.time[9:]], 1e-6)


def test_the_frontier_and_the_curves_are_those_of_the_best_configurations(folder):
    study, rows = js.load_study(folder), pd.read_csv(folder / "summary.csv")
    best = rows.loc[rows.groupby("problem.overhead")["mean"].idxmax()]
    (points,) = drawn(study.plot("time").axes[0]).values()
    np.testing.assert_allclose(points, np.c_[best.time - [0.5, 5], best.reward], atol=1e-5)
    curve = study.plot("episodes").axes[1].lines[0].get_xydata()
    means = pd.DataFrame(study.curves).iloc[best.index[1], 1:]
    np.testing.assert_allclose(curve, np.c_[128:2561:128, means], 1e-6)
    assert imread(folder / "frontier.png").std() > 0.05


def test_transfer_shows_what_was_best_at_home(folder):
    study, rows = js.load_study(folder), pd.read_csv(folder / "results.csv")
    problems = {gain: js.MailSorter(0.1, gain) for gain in (0.0, 0.2)}
    (line,) = drawn(study.plot("gain", where={"overhead": 5}, on=problems).axes[0]).values()
    best = rows[rows.configuration == rows[18:].groupby("configuration").objective.mean().idxmax()]
    truth = [
        np.mean([np.divide(*exact(study.policy(x), y)) for x in best.run])
        for y in problems.values()
    ]
    np.testing.assert_allclose(line[:, 1], truth, rtol=0.03)


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        (["--x", "learning_rat"], "--x cannot be"),
        (["--by", "batch"], "--by cannot be"),
        (["--y", "speed"], "--y cannot be"),
        (["--where", "high=7"], "policy.high cannot be"),
        (["--where", "high"], "a setting and its value"),
    ],
)
def test_the_command_draws_or_says_what_is_wrong(folder, cli, tmp_path, flags, message):
    refused = cli("plot", folder, "--out", out := tmp_path / "plot.svg", *flags)
    assert (refused.code, message in refused.err, out.exists()) == (2, True, False)
    assert cli("plot", folder, "--out", out, "--x", RATE, "--json").json == {"out": str(out)}
    assert "<svg" in out.read_text()


@pytest.mark.parametrize("name", ["sweep-v2", "sweep-v3", "search/study-v3"])
def test_a_stored_folder_opens_whole(name, tmp_path):
    shutil.copytree(Path(__file__).parent / name, tmp_path, dirs_exist_ok=True)
    study = js.load_study(out := tmp_path / "out")
    best = study.summary["best"] if "search" in name else study.summary["best"][0]
    saved, policy = js.load_policy(out / best["file"]), study.policy(best["run"])
    np.testing.assert_array_equal(policy.params, saved.params)
    assert (policy.policy, policy.goal) == (saved.policy, saved.goal)
    assert study.plot("steps").axes[0].lines
    again = (js.tune if "search" in name else js.run_sweep)(tmp_path / "spec.toml", out)
    assert again["resumed"] == len(study.results["run"])


def test_a_family_for_one_row_at_a_time_is_traced_once_and_not_called_for_each():
    calls = []

    @dataclass(frozen=True)
    class OneRow(js.Policy):
        def prior(self):
            return js.Prior(np.zeros(1), np.ones(1))

        def continue_probability(self, params, stage, features):
            calls.append(stage)
            return jax.nn.sigmoid(params[0] - jnp.sum(features))

    fitted = js.FittedPolicy.trained_on(problem := js.MailSorter(), OneRow(), np.array([0.5]))
    low, high = js.evaluate(fitted, problem, episodes=5000).intervals["reward"]
    assert len(calls) < 20
    assert low < exact(fitted, problem)[0] < high
