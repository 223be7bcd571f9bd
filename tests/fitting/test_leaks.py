from dataclasses import replace

import numpy as np
import pytest
from helpers.simulated_logs import evidence_log

import jaxstop as js
from jaxstop.fitting.leaks import giveaways


def test_any_disguise_of_the_label_is_found_and_honest_features_are_not():
    traces, rng = evidence_log(0, 400, 5, most_repeats=3), np.random.default_rng(0)
    reward, rows = traces.reward, len(traces.reward)
    leaks = {
        "copy": reward,
        "inverted and noisy": -reward + rng.normal(0, 0.1, rows),
        "a few flipped": np.abs(reward - (rng.random(rows) < 0.01)),
        "missing when wrong": np.where(reward, 1, np.nan),
        "final grade": np.repeat(reward[traces.ends], traces.lengths),
    }
    honest = {
        "margin": traces.features[:, 0],
        "step": traces.stage,
        "question": np.repeat(traces.groups, traces.lengths),
        "constant": np.ones(rows),
    }
    columns = leaks | honest
    table = replace(traces, features=np.c_[*columns.values()], feature_names=tuple(columns))
    assert giveaways(table) == list(leaks)


@pytest.mark.parametrize("name", ["sc_math500", "sc_gpqa", "think_aime", "exit_cifar10"])
def test_real_features_raise_no_alarm(data, name):
    assert giveaways(js.read_traces(data / "traces" / f"{name}.csv")) == []
