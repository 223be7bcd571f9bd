from pathlib import Path

import jax
import numpy as np
import pytest

import jaxstop as js
from jaxstop.sweep.spec.plan import Plan
from jaxstop.sweep.spec.sections import read_specs

SHIPPED = Path(__file__).parents[2] / "experiments" / "sweeps"
SPEC = "# é\nseeds = [4, 2]\n[problem]\noverhead = [1, 2.5]\n[optimizer]\nbatch = [8, 4, 2]\n"


def test_runs_are_numbered_as_nested_loops_and_grouped_by_shape(tmp_path):
    (tmp_path / "spec.toml").write_text(SPEC)
    plan = Plan(read_specs(tmp_path / "spec.toml"), 0)
    assert [tuple(plan.varied(c).values()) for c in range(6)] == [
        (o, b) for o in (1, 2.5) for b in (8, 4, 2)
    ]
    assert (plan.runs, len(plan.groups)) == (12, 3)
    runs = plan.runs_of(plan.groups[1])
    assert runs.tolist() == [2, 3, 8, 9]
    numbers, seeds = plan.inputs(runs)
    assert (numbers["problem.overhead"].tolist(), seeds.tolist()) == ([1, 1, 2.5, 2.5], [4, 2] * 2)


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16", "cp1252"])
def test_a_spec_saved_on_windows_reads_alike(tmp_path, encoding):
    (tmp_path / "spec.toml").write_text(SPEC, encoding, newline="\r\n")
    assert read_specs(tmp_path / "spec.toml")[0].grids == {
        "problem.overhead": [1, 2.5],
        "optimizer.batch": [8, 4, 2],
    }


def test_random_ranges_are_uniform_on_their_scale():
    ranges = {
        "learning_rate": {"low": 1e-4, "high": 1, "log": True},
        "batch": {"low": 1, "high": 4},
    }
    columns = Plan(read_specs({"samples": 20_000, "optimizer": ranges}), 0).columns
    rates, batches = (np.take(*columns[f"optimizer.{key}"][:2]) for key in ranges)
    np.testing.assert_allclose(np.quantile(np.log10(rates), [0, 0.25, 1]), [-4, -3, 0], atol=0.05)
    np.testing.assert_allclose(np.bincount(batches) / 20_000, [0] + [0.25] * 4, atol=0.01)


def test_a_kind_is_not_repeated_for_settings_that_it_lacks():
    grids = {"kind": ["dga", "ce_dga"], "learning_rate": [0.1, 0.2, 0.3], "population": [20, 50]}
    plan = Plan(read_specs({"optimizer": grids}), 0)
    assert [list(plan.varied(c).values()) for c in range(plan.runs)] == [
        *(["dga", rate] for rate in grids["learning_rate"]),
        *(["ce_dga", size] for size in grids["population"]),
    ]
    assert len(plan.groups) == 3


def test_the_shipped_sweep_has_ten_thousand_runs_in_three_compilations(cli):
    result = cli("sweep", SHIPPED / "toy_dga.toml", "--dry-run", "--json").json
    assert (result["runs"], result["compilations"]) == (10_080, 3)
    assert read_specs(SHIPPED / "faces_ce_dga.toml")[0].fixed["optimizer.kind"] == "ce_dga"
    assert len(read_specs(SHIPPED / "toy_tune.toml")[0].ranges) == 3


FAULTS = {
    "[optimizer]\nlearning_rat = 1": "Did you mean 'learning_rate'",
    "[optimiser]": "Did you mean 'optimizer'",
    "[optimizer]\nkind = 'DGA'": "Did you mean 'dga'",
    "[optimizer]\npopulation = 5": 'Add kind = "random_search"',
    "[optimizer]\nseeds = 5": "Move it above",
    "[optimizer]\nbatch = []": "grid of 0 values",
    "[optimizer]\nbatch = [4, 4]": "twice",
    "[optimizer]\nbatch = 2.5": "must be a whole number",
    "[optimizer]\nbatch = 0": "takes a table or a cascade",
    "[optimizer]\nlearning_rate = '0.1'": "must be a number",
    "[optimizer]\nlearning_rate = true": "must be a number",
    "[optimizer]\nlearning_rate = [0.1, nan]": "must be from 0",
    "[optimizer]\nlearning_rate = {low = 2, high = 1}": "Make low the smaller",
    "[optimizer]\nlearning_rate = {low = 0, high = 1, log = true}": "above 0",
    "[optimizer]\nlearning_rate = {low = 0, hihg = 1}": "Did you mean 'high'",
    "[optimizer]\nlearning_rate = {low = 0, high = 1}": "samples = N",
    "[optimizer]\nkind = 'ce_dga'\npopulation = [50, 5]": "elites is 10, which is more",
    "[optimizer]\nsteps = {low = 1, high = 300, points = 300}": "300 compilations",
    "seeds = 1000000\n[problem]\ngain = [0.1, 0.2]": "2,000,000 runs",
    "[policy]\nlow = [0.0, 2.0]": "must stay below",
    "[policy]\nkind = 'band'": "does not suit",
    "[objective]\nkind = 'price'": "needs price",
    "[problem]\nkind = 'table'\npath = 'none.csv'": "No such file",
    "[problem]\nkind = 'import'\ntarget = 'no_such_module:f'": "importing no_such_module failed",
    "[[problem]]\ngain = 0.1": "cannot have variants",
    "[[optimizer]]\n[[optimizer]]\nkind = 'ce_dga'\nb1 = 0.5": "variant 'ce_dga'.*no setting 'b1'",
    "[[policy]]\nvariant = 'a'\n[[policy]]\nvariant = 'a'": "Rename one",
    "[optimizer]\nsteps = 5\nepisodes = 640": "only one of them",
    "[optimizer]\nepisodes = 63": "a step takes 64",
    "[policy]\nstart = 'rnadom'": "Did you mean 'random'",
    "[policy]\nstart = 'none.json'": "No such file",
    "[problem\n": "not valid TOML.*line 1",
}


@pytest.mark.parametrize("text", FAULTS)
def test_a_bad_spec_is_refused_before_any_run_is_compiled(tmp_path, monkeypatch, text):
    monkeypatch.setattr(jax.stages.Lowered, "compile", lambda *_: pytest.fail("compiled"))
    (tmp_path / "spec.toml").write_text(text)
    with pytest.raises(js.InputError, match=rf"spec\.toml.*{FAULTS[text]}"):
        js.run_sweep(tmp_path / "spec.toml", tmp_path / "out")
    assert not (tmp_path / "out").exists()
