"""The ways of training a detector that `faces.py` compares. All see training images only."""

from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
import optax
from helpers.faces.data import augmented, responses_of

import jaxstop

STAGES, RUNS, ITERATIONS = 22, 10, 25
STEP_SIZE = 0.3
OVERHEADS = (300.0, 1000.0, 4000.0, 10_000.0, 40_000.0, 200_000.0)
MATRICES = {
    "equal rewards": [[100, 0], [0, 100]],
    "a face is worth 5×": [[20, 0], [0, 100]],
    "a non-face is worth 5×": [[100, 0], [0, 20]],
}
PRICES = (0.1, 0.15, 0.2, 0.3, 0.4, 0.6, 1.0)  # of a stage, in points of reward
MOST_STAGES = 5.7  # the paper's 6.1, less a margin for images harder than these
FOLDS = 5

band = jaxstop.Band(STAGES)
prior = band.prior()


def detectors(problem: jaxstop.CascadeProblem, population: Any) -> list[jaxstop.Detector]:
    members = zip(*(np.asarray(population[name]) for name in ("low", "high")), strict=True)
    return [problem.detector(band, {"low": low, "high": high}) for low, high in members]


def random_detectors(train: jaxstop.Responses, key: jax.Array) -> list[jaxstop.Detector]:
    return detectors(
        jaxstop.CascadeProblem(train), jaxstop.random_params(band, key, np.arange(100))
    )


def cross_entropy_runs(
    train: jaxstop.Responses, key: jax.Array, with_gradient: bool
) -> tuple[list[jaxstop.Detector], np.ndarray]:
    """Ten runs as one batch: their detectors, and E[R] × overhead / E[T] by iteration."""

    problem = jaxstop.CascadeProblem(train)

    def run(key: jax.Array) -> tuple[Any, jax.Array]:
        value = jaxstop.value_function(problem, band)
        if with_gradient:
            optimizer = jaxstop.ce_dga(value, prior.std, STEP_SIZE)
        else:  # ten more candidates, for the ten gradients
            optimizer = jaxstop.cross_entropy(value, prior.std, population=110)

        def iterate(state: Any, key: jax.Array) -> tuple[Any, jax.Array]:
            state, _ = optimizer.step(state, key)
            return state, value(state.params, key) * problem.overhead

        start = optimizer.init(jax.tree.map(jnp.asarray, prior.mean))
        state, curve = jax.lax.scan(iterate, start, jax.random.split(key, ITERATIONS))
        return state.params, curve

    params, curves = jaxstop.map_runs(run)(jax.random.split(key, RUNS))
    return detectors(problem, params), np.asarray(curves)


def trade_offs(train: jaxstop.Responses, key: jax.Array) -> dict[str, list[jaxstop.Detector]]:
    """CE-DGA at every overhead and reward matrix, as one batch."""

    def run(rewards: jax.Array, overhead: jax.Array) -> Any:
        problem = jaxstop.CascadeProblem(train, overhead=overhead, rewards=rewards)
        optimizer = jaxstop.ce_dga(jaxstop.value_function(problem, band), prior.std, STEP_SIZE)
        return jaxstop.train(optimizer, prior.mean, key, ITERATIONS)[0]

    over_both = jax.jit(jax.vmap(jax.vmap(run, (None, 0)), (0, None)))
    params = over_both(jnp.array(list(MATRICES.values()), float), jnp.array(OVERHEADS))
    problem = jaxstop.CascadeProblem(train)
    return {
        name: detectors(problem, {side: rows[index] for side, rows in params.items()})
        for index, name in enumerate(MATRICES)
    }


@jax.jit
def _ascend(problem: jaxstop.CascadeProblem, prices: jax.Array) -> Any:
    def run(price: jax.Array) -> Any:
        # A softer band keeps thresholds clear of the training images.
        value = jaxstop.value_function(problem, jaxstop.Band(STAGES, 25.0), jaxstop.price(price))
        optimizer = jaxstop.dga(value, optax.adam(0.02))
        return jaxstop.train(optimizer, problem.cautious_params(), jax.random.key(0), 150)[0]

    return jax.vmap(run)(prices)


def best_detector(faces: np.ndarray, others: np.ndarray) -> tuple[jaxstop.Detector, dict[str, Any]]:
    """Logistic scores on six views of each image, at a price chosen by cross-validation.

    Folds are blocks, since neighbouring non-faces are tiles of one photograph, and an image's
    views stay together.
    """
    views = augmented(faces, others)
    responses = responses_of(*map(np.concatenate, views))
    view, image = np.concatenate([np.indices(x.shape[:2]).reshape(2, -1) for x in views], axis=1)
    fold = image * FOLDS // len(faces)

    def fit(images: np.ndarray) -> list[jaxstop.Detector]:
        problem = jaxstop.CascadeProblem(
            responses[images], overhead=0.0, cost=np.ones(STAGES), score="logistic"
        )
        return detectors(problem, _ascend(problem, jnp.array(PRICES)))

    def validate(index: int) -> list[Any]:
        originals = responses[(fold == index) & (view == 0)]
        return [detector.judge(originals)[:2] for detector in fit(fold != index)]

    reward, stages = np.mean([validate(index) for index in range(FOLDS)], axis=0).T
    affordable = stages <= max(MOST_STAGES, stages.min())
    chosen = int(affordable.argmax())  # the lowest such price
    validation = {"price": PRICES[chosen], "reward": reward[chosen], "stages": stages[chosen]}
    return fit(fold >= 0)[chosen], validation
