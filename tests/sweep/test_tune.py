import jax.numpy as jnp
import numpy as np
import optax
import optuna
import pandas as pd
import pytest

import jaxstop as js
from jaxstop.sweep.search.halving import Trial, halve
from jaxstop.sweep.spec.sections import read_spec
from jaxstop.sweep.study import Study
from tests.oracles import OPTIMUM


def spec(**options):
    rates = {"low": 1e-5, "high": 10, "log": True}
    return {
        "seeds": 2,
        "problem": {"overhead": 5.0},
        "optimizer": {"steps": 320, "learning_rate": rates},
        "tune": {"batch": 16, **options},
    }


def test_a_search_finds_the_optimum_resumes_and_opens_in_optuna(tmp_path):
    whole = js.tune(spec(trials=32), tmp_path / "whole")
    assert whole["best"]["objective"] == pytest.approx(OPTIMUM[5.0], rel=0.002)
    assert js.load_policy(tmp_path / "whole" / whole["best"]["file"]).features == ("legibility",)

    study = optuna.load_study(study_name=None, storage=f"sqlite:///{tmp_path}/whole/study.db")
    assert study.best_params == whole["best"]["settings"]
    assert pd.Series(t.last_step for t in study.trials).value_counts().to_dict() == {
        20: 24,
        80: 6,
        320: 2,
    }

    def interrupt(share):
        raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        js.tune(spec(trials=32), tmp_path / "parts", progress=interrupt)
    assert js.tune(spec(trials=32), tmp_path / "parts") == {**whole, "resumed": 16}
    tables = [(tmp_path / name / "results.csv").read_text() for name in ("whole", "parts")]
    assert tables[0] == tables[1]


def test_the_best_go_on_and_end_as_if_they_had_never_paused():
    study = Study(read_spec(spec()), 0, None)

    def trained(rates, **changes):
        study.spec.fixed.update({f"tune.{key}": value for key, value in changes.items()})
        study.spec.defaults.clear()
        batch = [Trial({"optimizer.learning_rate": rate}) for rate in rates]
        halve(study, batch)
        return batch

    batch = trained(np.geomspace(1e-3, 1, 8).tolist())
    promoted = [each for each in batch if 80 in each.scores]
    assert min(c.scores[20] for c in promoted) >= sorted(c.scores[20] for c in batch)[-2]
    (winner,) = (each for each in batch if 320 in each.scores)
    (straight,) = trained(winner.settings.values(), rungs=1)
    np.testing.assert_array_equal(winner.best_params, straight.best_params)
    assert [len(each.scores) for each in trained([0.1, 0.2], rungs=3, target=0.1)] == [1, 1]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("", "nothing to tune"),
        ("[problem]\noverhead = [1, 2]", "changes the objective"),
        ("[optimizer]\nsteps = [1, 2]", "winning trial"),
        ("[optimizer]\nbatch = {low = 1, high = 999}", "999 compilations"),
    ],
)
def test_what_cannot_be_tuned_is_refused(cli, tmp_path, text, message):
    (tmp_path / "spec.toml").write_text(text)
    result = cli("tune", tmp_path / "spec.toml", "--out", tmp_path / "out")
    assert (result.code, message in result.err, (tmp_path / "out").exists()) == (2, True, False)


def test_a_search_learns_to_avoid_settings_that_diverge(tmp_path):
    def unstable(learning_rate):
        return optax.adam(jnp.where(learning_rate > 1, jnp.nan, learning_rate))

    rates = {"low": 1e-3, "high": 1e3, "log": True}
    search = {
        "optimizer": {"steps": 16, "transform": unstable, "learning_rate": rates},
        "tune": {"batch": 64, "trials": 256},
    }
    js.tune(search, tmp_path)
    tried = pd.read_csv(tmp_path / "results.csv")["optimizer.learning_rate"].to_numpy()
    first, *later = (tried > 1).reshape(4, 64).sum(axis=1)
    assert first > 24
    assert sum(later) < 40
