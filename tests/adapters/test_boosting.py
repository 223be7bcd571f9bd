import lightgbm
import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
import xgboost
from scipy import sparse
from scipy.special import expit, softmax
from sklearn import ensemble
from sklearn.datasets import load_wine, make_classification
from sklearn.linear_model import LogisticRegression

import jaxstop as js

MODELS = {
    "boosting": lambda: ensemble.GradientBoostingClassifier(n_estimators=10, random_state=0),
    "histogram": lambda: ensemble.HistGradientBoostingClassifier(max_iter=10),
    "lightgbm": lambda: lightgbm.LGBMClassifier(n_estimators=10, verbose=-1, n_jobs=1),
}


@pytest.mark.parametrize("classes", [2, 3])
@pytest.mark.parametrize("kind", MODELS)
def test_blocks_give_the_librarys_own_staged_predictions(kind, classes):
    X, y = load_wine(return_X_y=True, as_frame=True)
    names = np.array(["red", "rosé", "white"])
    y = names[y % classes]
    model = MODELS[kind]().fit(X[::2], y[::2])
    if kind == "lightgbm":
        staged = np.array([model.predict_proba(X, num_iteration=n) for n in (4, 8, 10)])
    else:
        staged = np.array(list(model.staged_predict_proba(X)))[[3, 7, 9]]
    blocks = js.BoostedBlocks(model, 4)
    traces = blocks.traces(X, y)
    np.testing.assert_allclose(traces.features[:, 0], staged.max(axis=2).T.ravel(), rtol=1e-6)
    np.testing.assert_array_equal(traces.reward, (names[staged.argmax(axis=2)] == y).T.ravel())
    assert (traces.cost[:3] == np.array([4, 4, 2]) * (1 if classes == 2 else 3)).all()

    params = {"thresholds": np.median(traces.features[:, :1], axis=0)}
    fitted = js.FittedPolicy(js.Threshold(), params, ("confidence",), 3)
    rows, early = fitted.stopping_rows(traces), blocks.predict(X, fitted)
    assert len(set(early.trees)) > 1
    with pytest.raises(js.InputError, match="other blocks"):
        js.BoostedBlocks(model, 5).predict(X, js.fit(traces, families=["fixed"], folds=2))
    np.testing.assert_array_equal(early.trees, traces.spent[rows])
    np.testing.assert_array_equal(
        early.labels, names[staged[traces.stage[rows], X.index].argmax(1)]
    )


def rows(classes):
    return make_classification(300, 6, n_informative=4, n_classes=classes, random_state=0)


def assert_blocks_give(model, X, staged, block=4):
    """`staged` is the library's [stages, instances, classes]."""
    blocks, ordered = js.BoostedBlocks(model, block), np.sort(staged, axis=2)
    traces, answers = blocks.traces(X, np.ones(X.shape[0], int)), np.argmax(staged, axis=2)
    first, second = ordered[..., -1].T.ravel(), ordered[..., -2].T.ravel()
    np.testing.assert_allclose(traces.column("confidence"), first, atol=1e-5)
    np.testing.assert_allclose(traces.column("margin"), first - second, atol=1e-5)
    np.testing.assert_array_equal(traces.reward, answers.T.ravel() == 1)

    params = {"thresholds": np.array([np.median(first) + 1e-4])}
    fitted = js.FittedPolicy(js.Threshold(), params, ("confidence",), len(staged))
    stops, early = fitted.stopping_rows(traces), blocks.predict(X, fitted)
    np.testing.assert_array_equal(early.trees, traces.spent[stops])
    np.testing.assert_array_equal(early.labels, answers.T.ravel()[stops])
    return blocks


def light(**settings):
    return lightgbm.LGBMClassifier(**{"n_estimators": 10, "verbose": -1, "n_jobs": 1} | settings)


def extreme(**settings):
    return xgboost.XGBClassifier(**{"n_estimators": 10, "n_jobs": 1, "max_depth": 3} | settings)


FOREST = {"boosting_type": "rf", "subsample": 0.6, "subsample_freq": 1}


@pytest.mark.parametrize(
    ("classes", "settings"),
    [
        (3, {"objective": "multiclassova"}),
        (3, {"objective": "ova", "sigmoid": 0.4}),
        (2, {"sigmoid": 2}),
        (2, {"objective": "cross_entropy"}),
        (2, {"objective": "multiclass", "num_class": 2}),
        (2, FOREST),
        (3, FOREST),
        (3, {"boosting_type": "dart", "drop_rate": 0.5, "skip_drop": 0}),
        (2, {"linear_tree": True, "class_weight": {0: 1, 1: 3}}),
    ],
    ids=str,
)
def test_every_objective_of_lightgbm_has_its_own_probabilities(classes, settings):
    X, y = rows(classes)
    model = light(**settings).fit(X, y)
    staged = [model.booster_.predict(X, num_iteration=n) for n in (4, 8, 10)]
    staged = [np.c_[1 - each, each] if each.ndim == 1 else each for each in staged]
    assert_blocks_give(model, X, staged)
    assert_blocks_give(lightgbm.Booster(model_str=model.booster_.model_to_string()), X, staged)


def test_lightgbms_rate_becomes_the_chance_that_it_stands_for():
    X, y = rows(2)
    model = light(objective="cross_entropy_lambda").fit(X, y)
    none = [np.exp(-model.booster_.predict(X, num_iteration=n)) for n in (4, 8, 10)]
    assert_blocks_give(model, X, [np.c_[each, 1 - each] for each in none])
    settled = light(objective="cross_entropy_lambda", learning_rate=1).fit(X, y)
    assert 1 - np.exp(-settled.booster_.predict(X)).mean() == pytest.approx(y.mean(), abs=0.02)


@pytest.mark.parametrize(
    "settings",
    [
        {"loss": "exponential"},
        {"loss": "exponential", "init": LogisticRegression()},
        {"init": LogisticRegression()},
        {"init": "zero"},
    ],
    ids=str,
)
def test_every_loss_and_start_of_scikit_learn_has_its_own_probabilities(settings):
    X, y = rows(2)
    model = ensemble.GradientBoostingClassifier(n_estimators=10, random_state=0, **settings)
    assert_blocks_give(model.fit(X, y), X, np.array([*model.staged_predict_proba(X)])[[3, 7, 9]])


@pytest.mark.parametrize(
    ("classes", "trees", "settings"),
    [
        (2, 1, {"base_score": 0.2}),
        (2, 1, {"objective": "binary:hinge"}),
        (2, 1, {"objective": "reg:logistic"}),
        (2, 1, {"objective": lambda y, score: (expit(score) - y, np.full(len(y), 0.2))}),
        (3, 3, {}),
        (3, 3, {"objective": "multi:softmax", "base_score": 0.9}),
        (2, 1, {"booster": "dart", "rate_drop": 0.5, "base_score": 0.2}),
        (3, 3, {"booster": "dart", "rate_drop": 0.5}),
        (3, 6, {"num_parallel_tree": 2, "subsample": 0.7}),
        (3, 1, {"multi_strategy": "multi_output_tree"}),
    ],
)
def test_xgboost_has_its_own_probabilities(classes, trees, settings):
    X, y = rows(classes)
    model = extreme(**settings).fit(X, y)
    staged = [model.predict_proba(X, iteration_range=(0, n)) for n in (4, 8, 10)]
    for each in (model, xgboost.Booster(model_file=model.get_booster().save_raw())):
        assert assert_blocks_give(each, X, staged).cost.tolist() == [4 * trees] * 2 + [2 * trees]


def test_xgboosts_logits_become_probabilities():
    X, y = rows(2)
    table = xgboost.DMatrix(X, y)
    booster = xgboost.train({"objective": "binary:logitraw", "nthread": 1}, table, 10)
    chances = [expit(booster.predict(table, iteration_range=(0, n))) for n in (4, 8, 10)]
    blocks = assert_blocks_give(booster, X, [np.c_[1 - each, each] for each in chances])
    with pytest.raises(js.InputError, match="not a DMatrix"):
        blocks.traces(table)


@pytest.mark.parametrize("form", ["categories", "sparse", "a mark for missing", "unnamed"])
def test_xgboost_reads_the_rows_as_its_wrapper_does(form):
    X, y = rows(3)
    frame = pd.DataFrame(X, columns=list("abcdef"))
    trained = given = {
        "categories": frame.assign(a=pd.Categorical(np.array(list("xyz"))[y * (X[:, 0] > 0)])),
        "sparse": sparse.csr_matrix(X * (X > 0)),
        "a mark for missing": np.where(X > 0.5, -999, X),
        "unnamed": frame,
    }[form]
    given = X if form == "unnamed" else given
    model = extreme(enable_categorical=True, missing=-999).fit(trained, y)
    staged = [model.predict_proba(given, iteration_range=(0, n)) for n in (4, 8, 10)]
    assert_blocks_give(model, given, staged)


@pytest.mark.filterwarnings("ignore:.*eval_set")
def test_a_model_that_stopped_early_ends_where_its_own_predictions_do():
    X, y = rows(2)
    split, fast = {"eval_set": [(X[1::2], y[1::2])]}, {"n_estimators": 60, "learning_rate": 0.9}
    one = light(**fast, early_stopping_rounds=5).fit(X[::2], y[::2], **split)
    other = extreme(**fast, early_stopping_rounds=5).fit(X[::2], y[::2], **split, verbose=False)
    for model, rounds in [(one, one.best_iteration_), (other, other.best_iteration + 1)]:
        assert assert_blocks_give(model, X, [model.predict_proba(X)], 60).cost == rounds < 50
    chance = other.get_booster().predict(xgboost.DMatrix(X))
    assert_blocks_give(other.get_booster(), X, [np.c_[1 - chance, chance]], 60)


@pytest.mark.parametrize(
    ("model", "cause"),
    [
        (ensemble.RandomForestClassifier(2), "not this RandomForestClassifier"),
        (ensemble.GradientBoostingRegressor(n_estimators=2), "not this GradientBoostingRegressor"),
        (lightgbm.LGBMRegressor(n_estimators=2, verbose=-1, n_jobs=1), "is 'regression'"),
        (
            lightgbm.LGBMRegressor(objective=lambda y, x: (x - y, 0 * y + 1), verbose=-1),
            "is 'custom'",
        ),
        (xgboost.XGBRegressor(n_estimators=2, n_jobs=1), "is 'reg:squarederror'"),
        (extreme(booster="gblinear", max_depth=None), "no trees"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_what_is_not_a_boosted_classifier_is_refused(model, cause):
    with pytest.raises(js.InputError, match="Give a fitted"):
        js.BoostedBlocks(model)
    with pytest.raises(js.InputError, match=cause):
        js.BoostedBlocks(model.fit(*rows(2)))


def test_a_model_of_several_labels_is_refused():
    X, y = rows(3)
    with pytest.raises(js.InputError, match="several labels"):
        js.BoostedBlocks(extreme().fit(X, np.c_[y > 0, y > 1]))


def test_ones_own_softmax_loss_is_known_by_its_gradient():
    def loss(labels, scores):
        chances = softmax(scores, axis=1)
        return chances - np.eye(3)[labels.astype(int)], chances * (1 - chances)

    X, y = rows(3)
    model = light(objective=loss).fit(X, y)
    scores = [model.predict(X, raw_score=True, num_iteration=n) for n in (4, 8, 10)]
    assert_blocks_give(model, X, softmax(scores, axis=2))


def test_a_lightgbm_classifier_with_a_loss_of_ones_own_on_an_arrow_table():
    def logistic_loss(labels, scores):
        chance = 1 / (1 + np.exp(-scores))
        return chance - labels, chance * (1 - chance)

    X, y = load_wine(return_X_y=True, as_frame=True)
    model = lightgbm.LGBMClassifier(objective=logistic_loss, n_estimators=8, verbose=-1)
    model.fit(X, y > 0)
    traces = js.BoostedBlocks(model, 4).traces(pa.Table.from_pandas(X), y > 0)
    right = (model.predict(X, raw_score=True) > 0) == (y > 0)
    np.testing.assert_array_equal(traces.reward[1::2], right)
