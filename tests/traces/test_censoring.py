"""Logs that a stopping rule cut short, and logs whose traces simply end."""

from dataclasses import replace

import numpy as np
import pytest

import jaxstop as js
from jaxstop.traces.censoring import censoring_in_words

COUNT, STAGES = 600, 6


def logs(stops, seed=0, marked=False):
    """`stops(features, rng)` marks the rows after which nothing is logged."""
    rng = np.random.default_rng(seed)
    features = rng.normal(size=(COUNT, STAGES, 4))
    right = (features[..., 0] + np.arange(STAGES) > rng.normal(size=(COUNT, 1))) * 1.0
    lengths = (stops(features, rng) | (np.arange(STAGES) == STAGES - 1)).argmax(axis=1) + 1
    if marked:
        features[..., 3] = np.arange(STAGES) == lengths[:, None] - 1
    return js.Traces.from_arrays(features, 1, right, lengths=lengths, feature_names="abcd")


def sometimes(share, rng, *shape):
    return rng.random((COUNT, *shape)) < share


CUTS = {
    "a threshold": lambda x, rng: x[..., 0] > 0.5,
    "a low one, seldom met": lambda x, rng: x[..., 2] < -2.2,
    "one for each stage": lambda x, rng: x[..., 0] > np.linspace(1.5, -1, STAGES),
    "at one stage": lambda x, rng: (x[..., 0] > 0) & (np.arange(STAGES) == 2),
    "a band": lambda x, rng: np.abs(x[..., 1]) > 1,
    "a score": lambda x, rng: x.sum(axis=-1) > 1,
    "some let run": lambda x, rng: (x[..., 0] > 0.5) & sometimes(0.9, rng, 1),
    "beside natural ends": lambda x, rng: (x[..., 0] > 1) | sometimes(0.2, rng, STAGES),
}
NATURAL = {
    "at random": lambda x, rng: sometimes(0.3, rng, STAGES),
    "mostly at once": lambda x, rng: sometimes(0.9, rng, STAGES),
    "likelier when sure": lambda x, rng: x[..., 0] + rng.logistic(size=x.shape[:2]) > 2,
}


@pytest.mark.parametrize("kind", [*CUTS, *NATURAL])
def test_a_rules_ends_are_noticed_and_natural_ones_are_not(kind):
    noticed = [
        censoring_in_words(logs((CUTS | NATURAL)[kind], seed)) is not None for seed in range(20)
    ]
    assert noticed == [kind in CUTS] * 20


def test_a_cut_log_is_certified_only_on_the_users_word(cli, tmp_path):
    js.write_traces(logs(CUTS["a threshold"]), table := tmp_path / "cut.csv")
    policy = tmp_path / "policy.json"
    fit = "fit", table, "--out", policy, "--max-drop", 0.05, "--family", "threshold", "--json"
    refused = cli(*fit, "--report", tmp_path / "report.html")
    assert (refused.json["certified"], refused.json["cut_short"]) == (False, True)
    assert refused.json["held_out"]["cost"] == pytest.approx(refused.json["all_stages"]["cost"])
    for text in (refused.err, (tmp_path / "report.html").read_text()):
        assert "cut short by a stopping rule" in text
        assert "--natural-ends" in text
    assert "'a' is high" in refused.err
    assert cli(*fit, "--natural-ends").json["certified"]

    def checks_the_drop(*flags):
        checks = cli("evaluate", policy, table, "--json", *flags).json["checks"]
        return "drop" in [check["kind"] for check in checks]

    assert (checks_the_drop(), checks_the_drop("--natural-ends")) == (False, True)


def test_a_column_that_marks_the_last_rows_says_that_they_are_natural(caplog):
    fitted = js.fit(logs(NATURAL["at random"], marked=True), max_drop=0.1, families=["fixed"])
    assert fitted.evidence["certified"]
    assert "'d' marks each instance's last row" in caplog.text


def test_a_real_chain_is_noticed_only_once_it_is_cut(data):
    whole = js.read_traces(data / "traces" / "think_aime.csv", ignore=["finished"])
    assert censoring_in_words(whole) is None
    stops = whole.features[:, whole.feature_names.index("run_length")] >= 8
    stops[whole.ends] = True
    lengths = whole.stage[whole.first_rows(stops)] + 1
    kept = whole.stage < np.repeat(lengths, whole.lengths)
    rows = {name: getattr(whole, name)[kept] for name in ("features", "cost", "reward")}
    assert "'run_length' is high" in censoring_in_words(replace(whole, lengths=lengths, **rows))


def test_a_cut_at_a_budget_is_noticed():
    rng = np.random.default_rng(0)
    cost, noise = rng.exponential(size=(2, COUNT, 20))
    lengths = (cost.cumsum(axis=1) <= 5).sum(axis=1).clip(max=19) + 1
    traces = js.Traces.from_arrays(noise, cost, noise, lengths=lengths)
    assert "the cost so far is high" in censoring_in_words(traces)
