"""The same numbers give the same results, whatever holds them."""

import runpy

import jax
import jax.numpy as jnp
import numpy as np
import pandas as pd
import pyarrow as pa
import pytest

import jaxstop as js
from tests.oracles import cascade_traces

KEY = jax.random.key(0)


class Tensor:
    """As torch's with a gradient, in bfloat16 on a GPU: NumPy can take none of the three."""

    def __init__(self, values, obstacles=("gradient", "device", "dtype")):
        self.values, self.obstacles = np.asarray(values), set(obstacles)
        self.shape, self.ndim = self.values.shape, self.values.ndim

    def detach(self):
        return Tensor(self.values, self.obstacles - {"gradient"})

    def cpu(self):
        return Tensor(self.values, self.obstacles - {"device"})

    def double(self):
        return Tensor(self.values, self.obstacles - {"dtype"})

    def is_floating_point(self):
        return True

    def tolist(self):
        return self.values.tolist()

    def numpy(self, *_, **__):
        if self.obstacles:
            raise RuntimeError(f"NumPy cannot take its {self.obstacles}")
        return self.values

    __array__ = numpy


def arrow(values):
    return (
        pa.table({str(i): x for i, x in enumerate(values.T)})
        if values.ndim > 1
        else pa.array(values)
    )


FORMS = {
    "list": np.ndarray.tolist,
    "float16": lambda values: values.astype(np.float16),
    "big-endian": lambda values: values.astype(">f4"),
    "objects": lambda values: values.astype(object),
    "bfloat16": lambda values: values.astype(jnp.bfloat16),
    "jax": jnp.asarray,
    "jax bfloat16": lambda values: jnp.asarray(values, jnp.bfloat16),
    "masked": np.ma.array,
    "pandas": lambda values: (pd.DataFrame if values.ndim > 1 else pd.Series)(
        values, dtype="Float64"
    ),
    "arrow": arrow,
    "tensor": Tensor,
}


def on_entropy(threshold):
    policy = js.Threshold(above=False)
    return js.FittedPolicy(policy, {"thresholds": np.array([threshold])}, ("entropy",), 3)


@pytest.mark.parametrize("classes", [4, 100])
@pytest.mark.parametrize("form", FORMS)
def test_probabilities_decide_alike_in_every_form(tmp_path, form, classes):
    rng, held = np.random.default_rng(0), FORMS[form]
    shown = np.array([rng.multinomial(16, p) for p in rng.dirichlet([0.5] * classes, 20)]) / 16
    assert (shown == 0).any()  # and sixteenths are exact in every dtype
    entropy = -(shown * np.log(shown + (shown == 0))).sum(axis=1)
    fitted = on_entropy(entropy.mean())
    expected = (entropy < entropy.mean()).tolist()
    js.export_policy(fitted, tmp_path / "policy.py")
    for start in (fitted.start, runpy.run_path(tmp_path / "policy.py")["start"]):
        assert [start().should_stop_on_probabilities(held(row), 1) for row in shown] == expected
    batch = fitted.start_batch(20)
    assert batch.should_stop_on_probabilities(held(shown), held(np.ones(20))).tolist() == expected
    traces = js.traces_from_probabilities([held(shown)] * 2, None, held(np.array([1.0, 2.0])))
    np.testing.assert_allclose(traces.features[::2, traces.feature_names.index("entropy")], entropy)


@pytest.mark.parametrize(
    "entropy",
    [np.ma.array([0, 0], mask=[1, 0]), pd.Series([pd.NA, 0], dtype="Int64"), pa.array([None, 0])],
)
def test_a_librarys_missing_value_is_missing(entropy):
    fitted = on_entropy(1.0)
    assert fitted.start_batch(2).should_stop({"entropy": entropy}, 1).tolist() == [False, True]
    assert [fitted.start().should_stop({"entropy": entropy[i]}, 1) for i in (0, 1)] == [False, True]


def test_a_dict_of_answers_is_refused():
    with pytest.raises(js.InputError, match="in the order of `running`, not a dict"):
        on_entropy(1.0).start_batch(2).should_stop_on_answers({0: "a", 1: "b"}, 1)


@pytest.mark.parametrize("unit", ["ns", "ms"])
def test_durations_are_seconds(unit):
    cost = np.array([250, 1500], "timedelta64[ms]").astype(f"timedelta64[{unit}]")
    for held in (cost, pd.Series(cost), pa.array(cost)):
        traces = js.Traces.from_arrays(np.ones((1, 2)), held, np.ones((1, 2)))
        (run := on_entropy(1.0).start()).should_stop({"entropy": 2.0}, held[0])
        assert (traces.cost.tolist(), run.cost) == ([0.25, 1.5], 0.25)


def test_running_totals_are_not_summed_again():
    shown = np.full((3, 10, 2), 0.5)
    traces = js.traces_from_probabilities(list(shown), None, [2, 5, 9], cumulative_cost=True)
    assert traces.cost[:3].tolist() == [2, 3, 4]
    with pytest.raises(js.InputError, match=r"cumulative_cost|running total|total so far"):
        js.traces_from_probabilities(list(shown), None, [2, 5, 4], cumulative_cost=True)


@pytest.mark.parametrize("overhead", [np.int64(3e9), 3_000_000_000, np.uint32(3e9)])
def test_a_large_whole_overhead_does_not_wrap_round(overhead):
    policy, params = js.SigmoidGrid(2, 2), np.zeros((2, 2))
    simulator = js.Simulator(
        lambda u: u, lambda u, k: (u, js.Stage(0.0, 1, 1)), stages=2, uniforms=0, overhead=overhead
    )
    table = js.Table(cascade_traces(10), overhead=overhead)
    for problem in (table, simulator, js.MailSorter(overhead, stages=2)):
        assert js.rollout(problem, policy, params, KEY, 8).time.mean() == pytest.approx(3e9)


@pytest.mark.parametrize("dtype", [np.uint8, np.int64, bool, jnp.bfloat16])
def test_parameters_of_any_dtype_are_floats(dtype):
    problem, policy, ones = js.MailSorter(), js.SigmoidGrid(5, 5), np.ones((5, 5))
    for measure in (
        lambda params: problem.exact_rate(policy, params),
        lambda params: js.rollout(problem, policy, params, KEY, 64).time.mean(),
    ):
        assert measure(ones.astype(dtype)) == pytest.approx(float(measure(ones)))


def test_the_rates_gradient_is_right_or_refused_at_any_mean_time():
    def slope(unit):
        table = js.Table(js.Traces.from_arrays([[0.5, 0.5]], [unit, unit], [[0.2, 1]]))
        value = js.value_function(table, js.SigmoidGrid(2, 1), js.rate, js.exact_sum, 4)
        return jax.grad(value)(np.zeros((2, 1)), KEY)[0, 0] * unit

    # Going on with probability p, the rate is (0.2 + 0.8p) / (1 + p), and p moves by a quarter.
    for unit in (1e-9, 1.0, 1e15):
        assert slope(unit) == pytest.approx(0.6 / 1.5**2 / 4, rel=1e-4)
    with pytest.raises(js.InputError, match="a larger unit"):
        slope(1e19)
