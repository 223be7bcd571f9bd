from dataclasses import replace

import numpy as np
import pytest
from helpers.simulated_logs import evidence_log

import jaxstop as js


@pytest.fixture(scope="module")
def fitted():
    return js.fit(evidence_log(0, 2000, 4, 3), max_drop=0.03, families=["threshold"])


@pytest.fixture
def newer():
    return evidence_log(1, 2000, 4, 3)


def moved(fitted, traces):
    return {check.kind for check in js.check_drift(fitted, traces) if check.moved}


@pytest.mark.parametrize("groups", [10, 100, 3000])
def test_logs_like_the_old_ones_rarely_raise_an_alarm(fitted, groups):
    assert sum(bool(moved(fitted, evidence_log(s, groups, 4, 3))) for s in range(1, 101)) <= 4


def test_each_kind_of_change_is_named(fitted, newer):
    last = newer.stage == 3
    unlucky = np.random.default_rng(0).random(len(last)) < 0.1
    assert moved(fitted, replace(newer, cost=1.3 * newer.cost)) == {"cost"}
    assert moved(fitted, replace(newer, reward=newer.reward - 0.1)) == {"reward"}
    assert "drop" in moved(fitted, replace(newer, reward=np.where(last, 1.0, newer.reward)))
    assert "feature" in moved(fitted, replace(newer, features=newer.features + 0.3))
    gappy = replace(newer, features=np.where(unlucky[:, None], np.nan, newer.features))
    assert "share of 'margin' missing" in [c.name for c in js.check_drift(fitted, gappy) if c.moved]


def test_logs_that_end_where_the_policy_stopped_give_the_same_checks(fitted, newer):
    lengths = newer.stage[fitted.stopping_rows(newer)] + 1
    ran = newer.stage < np.repeat(lengths, newer.lengths)
    served = js.Traces(
        newer.features[ran],
        newer.cost[ran],
        newer.reward[ran],
        lengths,
        newer.groups,
        newer.feature_names,
    )
    whole = [check for check in js.check_drift(fitted, newer) if check.kind != "drop"]
    assert js.check_drift(fitted, served) == whole


@pytest.mark.parametrize("damage", [{"held_out": {}}, {"profiles": {"margin": 1}}, {"groups": "x"}])
def test_damaged_evidence_is_a_clear_error(fitted, newer, damage):
    with pytest.raises(js.InputError, match="evidence is damaged"):
        js.check_drift(replace(fitted, evidence=fitted.evidence | damage), newer)


def test_the_command_says_what_moved(cli, fitted, newer, tmp_path):
    js.save_policy(fitted, policy := tmp_path / "policy.json")
    js.write_traces(newer, table := tmp_path / "log.parquet")
    assert "Nothing has moved" in cli("evaluate", policy, table).out
    js.write_traces(replace(newer, cost=2 * newer.cost), table)
    assert "promised: mean cost." in cli("evaluate", policy, table).out
    assert cli("evaluate", policy, table, "--json").json["moved"] is True
    js.save_policy(replace(fitted, evidence={}), policy)
    assert cli("evaluate", policy, table, "--json").json["moved"] is None
