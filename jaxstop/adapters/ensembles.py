"""Read the boosted classifiers of LightGBM, XGBoost and scikit-learn into one form.

`BoostedBlocks` builds on this. A model is recognised by its attributes, so none of those libraries
is imported here.
"""

import copy
import json
from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple, TypeAlias

import numpy as np
import scipy  # which loads `special` on first use, and so not for a sweep

from jaxstop.errors import InputError

Scorer: TypeAlias = Callable[[Any], np.ndarray]
Link: TypeAlias = Callable[[np.ndarray], np.ndarray]


class Ensemble(NamedTuple):
    """A boosted classifier of any library, in a form that can run any range of boosting rounds."""

    rounds: int
    trees_a_round: int
    classes: np.ndarray
    block: Callable[[int, int], Scorer]
    """Given a first round and an end, makes the function that gives those rounds' raw scores."""
    whole: Scorer
    """The model's own raw scores."""
    link: Link
    """Converts raw scores to the model's own probabilities, of [instances, classes]."""
    averages: bool = False
    """Whether the link takes the mean of the rounds' scores, as a forest's does."""


def ensemble_of(model: Any) -> Ensemble:
    """Recognise a fitted boosted classifier and wrap it, or raise an `InputError`."""
    if getattr(model, "__sklearn_is_fitted__", lambda: True)():
        if hasattr(booster := getattr(model, "booster_", model), "num_model_per_iteration"):
            return _lightgbm(model, booster)
        if hasattr(booster := getattr(model, "get_booster", lambda: model)(), "inplace_predict"):
            return _xgboost(model, booster)
        if all(hasattr(model, name) for name in ("classes_", "n_trees_per_iteration_")):
            return _scikit_learn(model)
    raise InputError(
        "Give a fitted classifier of LightGBM or XGBoost, a GradientBoostingClassifier or a "
        f"HistGradientBoostingClassifier, not this {type(model).__name__}."
    )


def _logistic(scores: np.ndarray, slope: float = 1.0) -> np.ndarray:
    """Convert binary raw scores of [instances] to probabilities of [instances, 2]."""
    return scipy.special.expit(slope * np.column_stack([-scores, scores]))


def _softmax(scores: np.ndarray) -> np.ndarray:
    """Convert raw scores of [instances, classes] to probabilities."""
    return scipy.special.softmax(scores, axis=1)


def _link(objective: str, links: dict[str, Link]) -> Link:
    """Look up how an objective's scores become probabilities, or raise if that is not known."""
    if objective not in links:
        raise InputError(
            f"This model's objective is {objective!r}, so it does not say how its scores become "
            f"class probabilities. Give a classifier with one of {', '.join(links)}. Otherwise "
            "give each stage's probabilities to traces_from_probabilities."
        )
    return links[objective]


def _lightgbm(model: Any, booster: Any) -> Ensemble:
    """Wrap a LightGBM `booster`, whose `model` is itself or its scikit-learn wrapper."""
    about, trees = booster.dump_model(num_iteration=1), booster.num_model_per_iteration()
    objective, *settings = about.get("objective", "custom").split()
    slope = next((float(x.partition(":")[2]) for x in settings if x.startswith("sigmoid:")), 1.0)
    # With a user's own loss, LightGBM gives only scores, and its label is the highest one's.
    if objective == "custom" and (model is booster or hasattr(model, "classes_")):
        objective = "binary" if trees == 1 else "multiclass"
    links: dict[str, Link] = {
        "binary": partial(_logistic, slope=slope),
        "multiclass": _softmax,
        "multiclassova": lambda scores: scipy.special.expit(slope * scores),
        "cross_entropy": _logistic,
        # LightGBM gives the rate λ = log(1 + exp(score)), which may pass 1. This is 1 − exp(−λ).
        "cross_entropy_lambda": _logistic,
    }

    def block(first: int, end: int) -> Scorer:
        # As a model of its own, because `predict` prepares every tree on each call.
        text = booster.model_to_string(num_iteration=end - first, start_iteration=first)
        return partial(type(booster)(model_str=text).predict, raw_score=True)

    return Ensemble(
        booster.best_iteration if booster.best_iteration > 0 else booster.current_iteration(),
        trees,
        getattr(model, "classes_", np.arange(max(trees, 2))),
        block,
        partial(booster.predict, raw_score=True),
        _link(objective, links),
        about["average_output"],
    )


def _xgboost(model: Any, booster: Any) -> Ensemble:
    """Wrap an XGBoost `booster`, whose `model` is itself or its scikit-learn wrapper."""
    learner = json.loads(booster.save_config())["learner"]
    sizes, settings = learner["learner_model_param"], learner["learner_train_param"]
    links: dict[str, Link] = {
        "binary:logistic": _logistic,
        "binary:logitraw": _logistic,
        "reg:logistic": _logistic,
        "binary:hinge": lambda scores: np.eye(2)[(scores > 0) * 1],
        "multi:softprob": _softmax,
        "multi:softmax": _softmax,
    }
    link, classes = _link(settings["objective"], links), int(sizes["num_class"])
    if settings["booster"] == "gblinear":
        raise InputError("This model is linear, so it has no trees. Give a classifier of trees.")
    if int(sizes["num_target"]) > 1:
        raise InputError("This model gives several labels a row. Give a classifier that gives one.")
    # The wrapper predicts with its best round, and a Booster with them all.
    best = None if model is booster else booster.attr("best_iteration")
    rounds = booster.num_boosted_rounds() if best is None else int(best) + 1

    def scores(first: int, end: int, X: Any) -> np.ndarray:
        missing = getattr(model, "missing", np.nan)
        return booster.inplace_predict(
            X, iteration_range=(first, end), predict_type="margin", missing=missing
        ).astype(float)

    # Every span adds the base score, so two spans have it once more than their whole. A
    # `base_margin` of 0 would not do, since dart subtracts the base score regardless.
    base, blank = np.zeros(()), np.full((1, booster.num_features()), np.nan)
    if rounds > 1:
        base = scores(0, 1, blank) + scores(1, 2, blank) - scores(0, 2, blank)

    def block(first: int, end: int) -> Scorer:
        return lambda X: scores(first, end, X) - base * (first > 0)

    forest = learner["gradient_booster"].get("gbtree", learner["gradient_booster"])  # within dart's
    trees = int(forest["gbtree_model_param"]["num_trees"]) // booster.num_boosted_rounds()
    return Ensemble(rounds, trees, np.arange(max(classes, 2)), block, block(0, rounds), link)


def _scikit_learn(model: Any) -> Ensemble:
    """Wrap one of scikit-learn's gradient boosting classifiers as an `Ensemble`.

    scikit-learn cannot run just a range of trees, so each range is a shallow copy of the model that
    holds only those.
    """
    trees = "_predictors" if hasattr(model, "_predictors") else "estimators_"

    def block(first: int, end: int) -> Scorer:
        part = copy.copy(model)
        setattr(part, trees, getattr(model, trees)[first:end])
        if first > 0 and trees == "estimators_":
            part.init_ = "zero"
        elif first > 0:
            part._baseline_prediction = np.zeros_like(model._baseline_prediction)
        return part.decision_function

    return Ensemble(
        len(getattr(model, trees)),
        model.n_trees_per_iteration_,
        model.classes_,
        block,
        model.decision_function,
        model._loss.predict_proba,
    )
