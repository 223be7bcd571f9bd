"""A family and an optimiser that no other file knows, through everything that takes one."""

import json
import runpy
import subprocess
import sys
from dataclasses import dataclass, field, replace
from functools import partial
from types import SimpleNamespace
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import optax
import pandas as pd
import pytest

import jaxstop as js
from jaxstop.sweep.spec.fingerprint import fingerprint
from tests.oracles import OPTIMUM, cascade_traces, run_live


@dataclass(frozen=True)
class Cut(js.Policy, name="cut"):
    """Written for one instance at a time, with parameters in a tuple."""

    stages: int = field(metadata=js.STATIC)
    slope: float = 4.0

    def prior(self):
        return js.Prior((np.zeros(self.stages),), (np.ones(self.stages),))

    def continue_probability(self, params, stage, features):
        return jax.nn.sigmoid(self.slope * (params[0][stage] - features[0]))

    def plain_should_stop(self, params, stage, inputs):
        return inputs[0] > params[0][stage]

    def in_words(self, params, inputs):
        return f"Stop first when {inputs[0].name} passes {inputs[0].unscaled(params[0][0]):.1f}."


class Signed(NamedTuple):
    params: Any
    key: Any


def sign_ascent(value, size=0.02):
    """Its state holds a key, which must survive a pause."""

    def step(state, key):
        found, slopes = jax.value_and_grad(value)(state.params, key)
        params = jax.tree.map(lambda x, slope: x + size * jnp.sign(slope), state.params, slopes)
        return Signed(params, jax.random.fold_in(state.key, 1)), found

    return js.Optimizer(lambda params: Signed(params, jax.random.key(0)), step)


def offers(scale=1.0):
    """Three uniform offers, at no cost. The best rule takes 5/8, then 1/2, and earns 89/128."""

    def step(values, stage):
        return values, js.Stage(values[stage], 0.0, scale * values[stage])

    return js.Simulator(lambda u: u, step, stages=3, uniforms=3, feature_names=["offer"])


def exported(fitted, folder):
    js.export_policy(fitted, folder / "rule.py")
    return runpy.run_path(str(folder / "rule.py"))["start"]


def test_a_family_trains_saves_loads_runs_exports_and_describes_itself(tmp_path):
    problem, policy = offers(), Cut(3, 30.0)
    optimizer = js.dga(
        js.value_function(problem, policy, js.reward, episodes=512), optax.adam(0.02)
    )
    params, _ = js.train(optimizer, (np.full(3, 0.3),), jax.random.key(0), 200)
    js.save_policy(js.FittedPolicy.trained_on(problem, policy, params), tmp_path / "p.json")
    fitted = js.load_policy(tmp_path / "p.json")
    assert (fitted.policy, fitted.in_words()) == (policy, "Stop first when 'offer' passes 0.6.")
    for start in (fitted.start, exported(fitted, tmp_path)):
        assert [start().should_stop({"offer": x}, 0) for x in (0.57, 0.68)] == [False, True]
    stops = fitted.start_batch(2).should_stop({"offer": [0.57, 0.68]}, 0)
    assert stops.tolist() == [False, True]


def test_a_family_and_an_optimiser_sweep_and_the_winner_has_a_report_and_drift_checks(tmp_path):
    spec = {
        "problem": offers(),
        "policy": {"kind": ["cut", "threshold"], "slope": [1.0, 30.0]},
        "objective": {"kind": "reward"},
        "optimizer": {"kind": sign_ascent, "size": [0.0, 0.01], "batch": 256},
    }
    result = js.run_sweep(spec, tmp_path, report=True, plots="svg")
    (best,) = result["best"]
    assert result["runs"] == 6
    assert (best["settings"]["policy.kind"], best["settings"]["optimizer.size"]) == ("cut", 0.01)
    assert best["test"]["objective"] == pytest.approx(89 / 128, abs=0.004)
    assert "when &#39;offer&#39; passes 0.6" in (tmp_path / best["report"]).read_text()
    assert "best: policy.kind=cut" in (tmp_path / "curves.svg").read_text()

    def moved(power):
        values = np.random.default_rng(0).random((5000, 3)) ** power
        logs = js.Traces.from_arrays(values, 0, values, feature_names=["offer"])
        checks = js.check_drift(js.load_policy(tmp_path / best["file"]), logs)
        return {check.kind for check in checks if check.moved}

    assert (moved(1), moved(2)) == (set(), {"reward", "feature"})
    assert js.run_sweep(spec | {"problem": offers()}, tmp_path)["resumed"] == 6
    with pytest.raises(js.InputError, match="differs in the problem's file"):
        js.run_sweep(spec | {"problem": offers(2.0)}, tmp_path)


def test_a_family_an_objective_and_an_optimiser_are_tuned(tmp_path):
    spec = {
        "problem": {"target": offers, "scale": 2.0},
        "policy": Cut(3, 30.0),
        "objective": lambda means: jnp.log(means.reward),
        "optimizer": {"target": sign_ascent, "size": {"low": 1e-4, "high": 0.1, "log": True}},
        "tune": {"trials": 16, "batch": 16, "rungs": 2},
    }
    best = js.tune(spec, tmp_path, plots="pdf")["best"]
    assert best["test"]["objective"] == pytest.approx(np.log(89 / 64), abs=0.01)
    assert js.load_policy(tmp_path / best["file"]).policy == Cut(3, 30.0)
    for name in ("history", "sensitivity", "curves"):
        assert (tmp_path / f"{name}.pdf").read_bytes().startswith(b"%PDF")


@pytest.mark.parametrize(
    "family",
    [Cut, js.GradientFamily(Cut, estimator=js.stage_baseline, optimizer=sign_ascent)],
    ids=["a class", "its own estimator and optimiser"],
)
def test_a_family_is_fitted(family, tmp_path):
    traces, newer = cascade_traces(1000), cascade_traces(300, seed=1)
    fitted = js.fit(traces, price=0.1, families=["fixed", family], folds=2)
    assert (fitted.evidence["family"], type(fitted.policy)) == ("cut", Cut)
    assert fitted.evidence["rivals"]["cut"]["value"] == pytest.approx(0.58, abs=0.03)
    js.save_report(fitted, tmp_path / "report.html")
    assert "Stop first when" in (tmp_path / "report.html").read_text()
    runs = run_live(exported(fitted, tmp_path), newer)
    assert np.mean([run.stages for run in runs]) == js.evaluate(fitted, newer).stages


OWN = """
from dataclasses import dataclass, field
import jax, jax.numpy as jnp, jaxstop, optax

def coin():
    def step(luck, stage):
        side = luck[0] < 0.5
        shown = (2 * side - 1) * jnp.where(luck[1] < 0.5, 1, stage)
        return luck, jaxstop.Stage(shown, 1.0, jnp.array([~side, side]))
    return jaxstop.Simulator(lambda u: u, step, stages=2, uniforms=2, feature_names=["clue"])

@dataclass(frozen=True)
class Caller(jaxstop.Policy):
    slope: float
    def prior(self):
        return jaxstop.Prior(0.0, 1.0)
    def continue_probability(self, params, stage, features):
        return jax.nn.sigmoid(self.slope * (params - abs(features[..., 0])))
    def answer_probabilities(self, params, stage, features):
        return jax.nn.one_hot((features[..., 0] > 0).astype(int), 2)
    def plain_should_stop(self, params, stage, inputs):
        return abs(inputs[0]) > params
    def plain_answer(self, params, stage, inputs):
        return int(inputs[0] > 0)

def caller(problem, slope):
    return Caller(slope)

def squared(weight):
    return lambda means: means.reward - weight * means.time**2

def lion(value, rate):
    return jaxstop.dga(value, optax.lion(rate))
"""
SPEC = """
[problem]
kind = "import"
target = "mine:coin"
[policy]
kind = "import"
target = "mine:caller"
slope = [8.0, 16.0]
[objective]
kind = "import"
target = "mine:squared"
weight = 0.02
[optimizer]
kind = "import"
target = "mine:lion"
rate = [0.01, 0.02]
steps = 50
"""


@pytest.fixture
def own_spec(tmp_path):
    (tmp_path / "mine.py").write_text(OWN)
    (tmp_path / "spec.toml").write_text(SPEC)
    return tmp_path / "spec.toml"


def test_every_part_is_imported_and_the_policy_keeps_its_answer(own_spec, tmp_path, cli):
    result = cli("sweep", own_spec, "--out", tmp_path / "out", "--json").json
    assert (result["runs"], result["compilations"]) == (4, 1)
    assert result["best"][0]["test"]["objective"] == pytest.approx(1 - 0.02 * 1.5**2, abs=0.001)
    fitted = js.load_policy(path := tmp_path / "out" / result["best"][0]["file"])
    batch = fitted.start_batch(2)
    assert batch.should_stop({"clue": [-1, 1]}, 1).all()
    assert batch.answers.tolist() == [0, 1]

    command = [sys.executable, "-m", "jaxstop", "export", path, "--out", "rule.py"]
    refused = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True)
    assert (refused.returncode, "--import" in refused.stderr) == (2, True)
    subprocess.run([*command, "--import", "mine"], cwd=tmp_path, check=True)
    for start in (fitted.start, runpy.run_path(str(tmp_path / "rule.py"))["start"]):
        run = start()
        assert [run.should_stop({"clue": x}, 1) for x in (0, 1)] == [False, True]
        assert run.answer == 1

    (tmp_path / "mine.py").write_text(OWN.replace("optax.lion", "optax.adam"))
    assert "different study" in cli("sweep", own_spec, "--out", tmp_path / "out").err


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("return Caller(slope)", "return 3", "caller must give a Policy, not 3"),
        ("return Caller(slope)", "return Caller(float(slope))", "arrive as traced"),
        ("problem, slope", "problem, slop", "no setting 'slope'. Did you mean 'slop'"),
        ("value, rate", "value, rate, decay", r"\[optimizer\] needs decay"),
        ("means.reward - weight", "jnp.ones(2) - weight", "must give one number"),
        ("means.reward - weight", "means.profit - weight", "objective failed with AttributeError"),
        ("jaxstop.dga(value, optax.lion(rate))", "optax.lion(rate)", "must give an Optimizer"),
        ("optax.lion(rate))", "optax.lion(rate))._replace(step=max)", "optimizer failed"),
        ("slope: float", "slope: float = field(metadata=jaxstop.STATIC)", "slope is STATIC"),
        ("def plain_answer(self,", "def in_words(self,", "describing Caller in words failed"),
        ("def lion", "def tiger", "optimizer.target: mine has no 'lion'"),
    ],
)
def test_a_faulty_part_is_refused_before_training(own_spec, old, new, message):
    own_spec.with_name("mine.py").write_text(OWN.replace(old, new))
    with pytest.raises(js.InputError, match=rf"spec\.toml.*{message}"):
        js.run_sweep(own_spec, dry_run=True)


def test_two_modules_cannot_give_their_families_one_name(own_spec):
    own_spec.with_name("other.py").write_text(OWN)
    both = 'kind = ["mine:caller", "other:caller"]'
    own_spec.write_text(SPEC.replace('kind = "import"\ntarget = "mine:caller"', both))
    with pytest.raises(js.InputError, match="mine and other both define a family 'Caller'"):
        js.run_sweep(own_spec, dry_run=True)


@pytest.mark.parametrize(
    "make",
    [
        lambda x: lambda means: means.reward - x * means.time,
        lambda x: SimpleNamespace(price=x),
        lambda x: type("Config", (), {"weights": (x, 1.0)}),
        lambda x: partial(offers, np.full(3, x)),
        lambda x: Cut(3, x),
    ],
)
def test_an_objects_fingerprint_follows_its_data(make):
    assert fingerprint(make(0.1)) == fingerprint(make(0.1)) != fingerprint(make(0.2))


def test_each_setting_goes_to_the_transforms_that_have_it(tmp_path):
    def swept(name, **optimizer):
        spec = {"optimizer": optimizer | {"steps": 20}, "score": {"hard": False}}
        js.run_sweep(spec, tmp_path / name)
        return pd.read_csv(tmp_path / name / "results.csv")

    b2, momentum = {"b2": [0.5, 0.9]}, {"momentum": [0.0, 0.5, 0.9]}
    both = swept("both", transform=["adam", "sgd"], **b2, **momentum)
    apart = pd.concat([swept("adam", **b2), swept("sgd", transform="sgd", **momentum)])
    assert both["optimizer.transform"].tolist() == ["adam"] * 2 + ["sgd"] * 3
    for column in ("optimizer.b2", "optimizer.momentum", "objective"):
        np.testing.assert_allclose(both[column], apart[column], rtol=1e-4)
    with pytest.raises(js.InputError, match="no setting 'b2'"):
        swept("neither", transform=["rmsprop", "sgd"], b2=0.5)


@pytest.mark.parametrize(("name", "bound"), [("polyak_sgd", "f_min"), ("momo", "lower_bound")])
def test_a_transform_that_would_take_the_loss_to_be_positive_needs_its_bound(name, bound):
    with pytest.raises(js.InputError, match=f"Give optimizer.{bound}"):
        js.run_sweep({"optimizer": {"transform": name}}, dry_run=True)
    js.run_sweep({"optimizer": {"transform": name, bound: -5.0}}, dry_run=True)


def test_any_optax_optimiser_is_named_with_its_own_settings(tmp_path):
    optimizer = {"transform": ["lion", optax.adabelief], "b1": [0.5, 0.9], "steps": 100}
    js.run_sweep({"optimizer": optimizer}, tmp_path)
    runs = pd.read_csv(tmp_path / "results.csv")
    assert runs["optimizer.transform"].tolist() == ["lion"] * 2 + ["adabelief"] * 2
    np.testing.assert_allclose(runs.objective, OPTIMUM[0.1], rtol=0.01)
    curves = pd.read_csv(tmp_path / "curves.csv")["50%"]
    assert curves[0] != curves[2] != curves[3]


@dataclass(frozen=True)
class Squashed(js.Threshold):
    squash: Any = field(default=abs, metadata=js.STATIC)

    def should_stop(self, params, stage, features):
        return super().should_stop(params, stage, self.squash(features))


def test_a_setting_that_is_code_is_given_again(tmp_path, caplog):
    fitted = js.FittedPolicy(Squashed(squash=np.square), {"thresholds": np.full(1, 4)}, ("x",), 2)
    js.save_policy(fitted, path := tmp_path / "p.json")
    assert "cannot hold the setting squash" in caplog.text
    with pytest.raises(js.InputError, match="could not hold the setting 'squash'"):
        js.load_policy(path)
    assert js.load_policy(path, settings={"squash": np.square}).start().should_stop({"x": -3}, 1)
    js.save_policy(replace(fitted, policy=js.Hard(Squashed())), path)
    assert js.load_policy(path).policy == js.Hard(Squashed())


def test_a_subclass_is_never_taken_for_its_parent(tmp_path):
    fitted = js.FittedPolicy(Squashed(), {"thresholds": np.ones(1)}, ("x",), 3)
    js.save_policy(fitted, tmp_path / "p.json")
    assert json.loads((tmp_path / "p.json").read_text())["family"] == "Squashed"
    with pytest.raises(js.InputError, match="plain methods do not decide as it does"):
        js.export_policy(fitted, tmp_path / "rule.py")
    with pytest.raises(js.InputError, match="built-in family's name"):
        type("Mine", (js.Policy,), {}, name="mlp")


def test_a_subclass_that_is_not_a_dataclass_keeps_its_settings(tmp_path):
    class Plain(js.Threshold):
        pass

    policy, params = Plain(2, above=False), {"thresholds": np.ones(2)}
    js.save_policy(js.FittedPolicy(policy, params, ("x",), 3), tmp_path / "p.json")
    assert js.load_policy(tmp_path / "p.json").policy == policy


def test_a_built_in_policy_from_a_simulator_needs_no_padding(tmp_path):
    params = {"weights": np.ones((1, 1)), "bias": np.full(1, -0.5)}
    js.save_policy(js.FittedPolicy(js.Logistic(1), params, ("offer",), 3), tmp_path / "p.json")
    fitted = js.load_policy(tmp_path / "p.json")
    for start in (fitted.start, exported(fitted, tmp_path)):
        assert [start().should_stop({"offer": x}, 9) for x in (0.4, 0.6)] == [False, True]
