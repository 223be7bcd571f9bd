"""Tables in which instances ran different subsets of the stages."""

import shlex

import numpy as np
import pandas as pd
import pytest

import jaxstop as js

COSTS = {
    "tiny": 1,
    "base": 8,
    "verify": 3,
    "huge": 20,
}  # neither their names nor costs are in order
RIGHT = np.random.default_rng(0).random((60, 4)) < [0.4, 0.6, 0.7, 0.9]


def long(skips=lambda instance, stage: stage == "base" and instance % 3 == 0):
    rows = [
        (instance, stage, cost, int(RIGHT[instance, place]), instance % 7)
        for instance in range(60)
        for place, (stage, cost) in enumerate(COSTS.items())
        if not skips(instance, stage)
    ]
    return pd.DataFrame(rows, columns=["instance", "stage", "cost", "reward", "doubt"])


def wide(table):
    table = table.pivot(index="instance", columns="stage")
    return table.set_axis([f"{stage}.{measure}" for measure, stage in table.columns], axis=1)


def refusal(table, **options):
    with pytest.raises(js.InputError) as error:
        js.read_traces(table, **options)
    return str(error.value)


IN_ORDER = '`stages=["tiny", "base", "verify", "huge"]`'


def test_the_advised_order_is_that_of_each_instances_rows():
    table = long(lambda instance, stage: list(COSTS).index(stage) == instance % 4)
    assert refusal(table).endswith(IN_ORDER)
    assert refusal(table.sort_values("instance", ascending=False, kind="stable")).endswith(IN_ORDER)


def test_where_the_rows_do_not_say_the_cheaper_stage_is_first():
    apart = long(lambda instance, stage: stage == ("verify", "base")[instance % 2])
    by_cost = '`stages=["tiny", "verify", "base", "huge"]`'
    assert refusal(apart).endswith(by_cost)
    shuffled = refusal(long().sample(frac=1, random_state=0))
    assert "show no one order" in shuffled
    assert shuffled.endswith(by_cost)


@pytest.mark.parametrize(
    ("layout", "skipped", "route"),
    [
        *((layout, "base", route) for layout in ("long", "wide") for route in (False, True)),
        ("numbered", "base", False),
        ("long", "tiny", False),
        ("wide", "tiny", False),
        ("long", "huge", True),
        ("wide", "huge", True),
    ],
)
def test_the_advice_fits_on_every_instance(cli, tmp_path, layout, skipped, route):
    """Those that ran every stage are all right at the third, so they are no fair sample."""
    table = long(lambda instance, stage: stage == skipped and not RIGHT[instance, 2])
    named = [f"--stage={name}" for name in COSTS]
    if layout == "numbered":
        table["stage"], named = table.stage.map(list(COSTS).index), []
    (wide(table) if layout == "wide" else table).to_csv(log := tmp_path / "log.csv")
    fit = ["fit", log, "--out", tmp_path / "p.json", "--json", "--folds=2"]
    fit += ["--wide"] * (layout == "wide")
    fit += ["--route", "--family=single"] if route else ["--family=fixed"]
    refused = cli(*fit, *named)
    assert refused.code == 2
    assert f"Of the 60 instances, {RIGHT[:, 2].sum()} ran every stage" in refused.err

    found = cli(*fit, *shlex.split(refused.err.partition("as in: ")[2])).json
    kept = [name != skipped for name in COSTS]
    assert found["instances"] == 60
    if route:
        rewards = [stage["reward"] for stage in found["by_stage"]]
        assert rewards == pytest.approx(RIGHT[:, kept].mean(axis=0))
    else:
        assert found["first_stage"]["reward"] == pytest.approx(RIGHT[:, kept][:, 0].mean())
        assert found["all_stages"]["cost"] == pytest.approx(32 - COSTS[skipped])


def test_no_stages_are_advised_if_no_two_ran_on_every_instance():
    table = long(lambda instance, stage: list(COSTS).index(stage) == instance % 3)
    for message in (
        refusal(table, stages=[*COSTS]),
        refusal(wide(table), wide=True, stages=[*COSTS]),
    ):
        assert message.endswith(
            "0 ran every stage. To judge every stage, run them all on a random sample."
        )


def test_a_stage_is_left_out_only_if_that_loses_nothing_else():
    table, shared = long(), ["tiny", "verify", "huge"]
    assert js.read_traces(table, stages=shared).cost.tolist() == [1, 3, 20] * 60
    assert "does not name" in refusal(table, stages=["tiny", "base", "verify"])
    assert "totals may include" in refusal(table, stages=shared, cumulative_cost=True)
    table.loc[len(table) - 1, "stage"] = "hugr"
    assert "does not name" in refusal(table, stages=shared)


@pytest.mark.parametrize("is_wide", [False, True])
def test_a_last_stage_that_some_skipped_gives_no_certificate(is_wide):
    """It ran only where the one before was wrong, which no feature shows."""
    table = long(lambda instance, stage: stage == "huge" and RIGHT[instance, 2])
    traces = js.read_traces(wide(table) if is_wide else table, wide=is_wide, stages=[*COSTS])
    evidence = js.fit(traces, max_drop=0.9, families=["fixed"], folds=2).evidence
    assert (evidence["certified"], evidence["cut_short"]) == (False, True)
    assert f"{RIGHT[:, 2].sum()} of 60 instances did not run the stage 'huge'" in str(
        evidence["warnings"]
    )
    assert js.fit(traces, max_drop=0.9, families=["fixed"], natural_ends=True).evidence["certified"]


def test_a_log_that_gives_the_odds_of_running_every_stage_is_weighted():
    """Every wrong first answer went through all stages, and each right one by a chance of half."""
    table = pd.DataFrame(
        [
            (
                instance,
                stage,
                1,
                instance < 20 or stage == 3,
                instance < 10,
                0.5 if instance < 20 else 1,
            )
            for instance in range(30)
            for stage in ((1, 3) if instance < 10 else (1, 2, 3))
        ],
        columns=["instance", "stage", "cost", "reward", "stopped", "audit_chance"],
    )
    table["stopped"] &= table.stage == 3
    traces = js.read_traces(table)
    assert traces.lengths.tolist() == [3] * 20
    assert traces.mean(traces.reward[traces.starts]) == pytest.approx(20 / 30)
    assert "no `audit_chance` of running on" in refusal(table.assign(audit_chance=1))
    assert "has stage 3 but no stage 2" in refusal(table.assign(stopped=False))
