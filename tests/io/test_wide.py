"""Wide tables and named stages, against the long table that holds the same log."""

import ast
import re
import shlex

import numpy as np
import pandas as pd
import pytest

import jaxstop as js

RANDOM = np.random.default_rng(0)
LOG = {
    "cost": RANDOM.integers(1, 99, (40, 3)) / 4,
    "reward": RANDOM.integers(0, 2, (40, 3)),
    "margin": RANDOM.integers(0, 99, (40, 3)) / 8,
}
MODELS = ["gpt-4-mini", "Llama 3.1", "gpt-4"]


def wide(name="{measure}_{stage}", stages=(1, 2, 3), **renamed):
    columns = {
        name.format(measure=renamed.get(measure, measure), stage=stage): values[:, place]
        for measure, values in LOG.items()
        for place, stage in enumerate(stages)
    }
    return pd.DataFrame(columns)


def long(stages):
    rows = {"instance": np.repeat(range(40), 3), "stage": list(stages) * 40}
    return pd.DataFrame(rows | {measure: values.ravel() for measure, values in LOG.items()})


def assert_is_the_log(traces, stages=slice(None), cost=LOG["cost"]):
    assert traces.feature_names == ("margin",)
    np.testing.assert_array_equal(traces.cost, cost[:, stages].ravel())
    np.testing.assert_array_equal(traces.reward, LOG["reward"][:, stages].ravel())
    np.testing.assert_array_equal(traces.features[:, 0], LOG["margin"][:, stages].ravel())


def advised(table):
    """The arguments that the error suggests."""
    with pytest.raises(js.InputError) as refusal:
        js.read_traces(table)
    call = ast.parse(f"f({re.findall('`(.*?)`', str(refusal.value))[-1]})", mode="eval").body
    return {each.arg: ast.literal_eval(each.value) for each in call.keywords}


LAYOUTS = {
    "suffixes": wide(),
    "joined": wide("{measure}{stage}", (0, 1, 2)),
    "layers": wide("layer{stage}.{measure}", (3, 9, 12)).iloc[:, ::-1],
    "exits": wide("{measure} (exit {stage})", reward="is_correct", cost="latency_ms"),
    "short": wide("s{stage}_{measure}", reward="correct"),
    "models first": wide("{stage}_{measure}", MODELS, reward="correct", cost="total_cost"),
    "models last": wide("{measure}/{stage}", MODELS, reward="score"),
    "models in brackets": wide("{measure} [{stage}]", MODELS),
    "models alone": wide("{stage}|{measure}", MODELS, cost="total_cost").rename(
        columns=lambda name: name.removesuffix("|reward")
    ),
    "plain models alone": wide("{stage}_{measure}", ["a", "b", "c"]).rename(
        columns=lambda name: name.removesuffix("_reward")
    ),
    "with ids and text": wide().assign(question_id=range(40), prompt="Why?\nSay."),
    "named stages": long(MODELS),
    "named stages as categories": long(MODELS).astype({"stage": "category"}),
    "layers as stages": long([3, 9, 12]),
}


@pytest.mark.parametrize("layout", LAYOUTS)
def test_the_error_gives_the_arguments_that_read_the_table(tmp_path, layout):
    table = LAYOUTS[layout]
    table.to_csv(tmp_path / "log.csv", sep=";", decimal=",")
    for source in (table, tmp_path / "log.csv"):
        assert_is_the_log(js.read_traces(source, **advised(source)))


def test_the_command_gives_flags_that_fit_and_evaluate(cli, tmp_path):
    LAYOUTS["models first"].to_csv(log := tmp_path / "log.csv")
    fit = ["fit", log, "--out", tmp_path / "p.json", "--family", "fixed", "--json"]
    flags = shlex.split(cli(*fit).err.partition("as in: ")[2])
    assert cli(*fit, *flags).json["all_stages"]["cost"] == pytest.approx(LOG["cost"].sum() / 40)
    assert cli("evaluate", tmp_path / "p.json", log, *flags).code == 0


def test_a_sweep_gives_its_own_keys(cli, tmp_path):
    LAYOUTS["models first"].to_csv(tmp_path / "log.csv")
    (spec := tmp_path / "s.toml").write_text('[problem]\nkind = "table"\npath = "log.csv"\n')
    keys = cli("sweep", spec, "--dry-run").err.partition("[problem] with ")[2]
    spec.write_text(spec.read_text() + keys.replace(" and ", "\n"))
    assert cli("sweep", spec, "--dry-run", "--json").json["runs"] == 1


def test_stages_are_chosen_and_ordered():
    table = wide("{stage}_{measure}", MODELS)
    assert_is_the_log(js.read_traces(table, wide=True, stages=["GPT-4", MODELS[1]]), [2, 1])
    assert_is_the_log(js.read_traces(long(MODELS), stages=MODELS[::-1]), [2, 1, 0])


def test_fixed_costs_stand_in_for_the_logged_ones():
    costs = np.tile([1, 2, 7], (40, 1))
    assert_is_the_log(js.read_traces(wide(), wide=True, costs=[1, 2, 7]), cost=costs)
    table = long([0, 1, 2]).drop(columns="cost")
    assert_is_the_log(js.read_traces(table, costs=[1, 3, 10], cumulative_cost=True), cost=costs)


def test_a_model_that_is_left_out_is_no_feature():
    table = pd.DataFrame(LOG["reward"] > 0, columns=MODELS).assign(prompt="x", size=3.0)
    traces = js.read_traces(table, wide=True, stages=["gpt-4", MODELS[1]], costs=[1, 2])
    assert traces.feature_names == ()
    np.testing.assert_array_equal(traces.reward, LOG["reward"][:, [2, 1]].ravel())
    assert advised(table.drop(columns="size")) == {
        "wide": True,
        "stages": MODELS,
        "costs": [1, 2, 3],
    }


def test_columns_of_no_stage_are_known_at_every_stage():
    table = wide().assign(length=range(40), topic=[*"ab"] * 20).drop(columns="margin_3")
    traces = js.read_traces(table, wide=True, columns={"group": "topic"}, ignore=["margin_2"])
    assert traces.groups.tolist() == [0, 1] * 20
    assert traces.feature_names == ("length", "margin")
    first = LOG["margin"][1, 0]
    np.testing.assert_array_equal(traces.features[3:6], [[1, first], [1, np.nan], [1, np.nan]])


def test_an_instance_ends_where_its_cells_do():
    table = wide().astype(float)
    table.loc[1, ["cost_3", "reward_3"]] = table.loc[2, ["cost_2", "reward_2"]] = np.nan
    assert js.read_traces(table[:2], wide=True).lengths.tolist() == [3, 2]
    with pytest.raises(js.InputError, match="row 2, stage '2': cost is empty"):
        js.read_traces(table, wide=True)


@pytest.mark.parametrize(
    ("table", "options", "message"),
    [
        (wide().drop(columns="cost_2"), {"wide": True}, "holds the cost of stage '2'"),
        (wide(), {"wide": True, "stages": [1, 4]}, "holds the reward of stage '4'"),
        (wide(), {"wide": True, "features": ["margins"]}, "there is 'margin'"),
        (wide(), {"wide": True, "costs": [1, 2]}, "has 3 stages. Give `costs` for each"),
        (wide(), {"wide": True, "costs": [1, 2, -1]}, "`costs` must be a finite number"),
        (wide().assign(stage2_cost=1), {"wide": True}, "are both the cost of stage '2'"),
        (wide().assign(instance=7), {"wide": True}, "instance '7' repeats stage '1' of row 0"),
        (long([1, 2, 3]), {"wide": True}, "holds the reward of stage 1"),
        (long(MODELS), {"stages": MODELS[:2]}, "row 2: stage is 'gpt-4', which `stages` does not"),
        (long(MODELS), {"stages": [*MODELS, "GPT-4"]}, "each stage once"),
        (long(MODELS), {"stages": "gpt-4"}, "each stage once"),
        (long(MODELS).drop(1), {"stages": MODELS}, "has stage 'gpt-4' but no stage 'Llama 3.1'"),
    ],
)
def test_a_fault_is_named(table, options, message):
    with pytest.raises(js.InputError, match=message):
        js.read_traces(table, **options)


def test_a_spreadsheets_totals_are_no_instances(caplog):
    table = wide()
    table = pd.concat([table, table.agg(["sum", "mean"])], ignore_index=True)
    table.insert(0, "id", [*(f"q{row}" for row in range(40)), "Total", "Average"])
    assert_is_the_log(js.read_traces(table, wide=True))
    assert "'Total' is taken as no instance" in caplog.text
