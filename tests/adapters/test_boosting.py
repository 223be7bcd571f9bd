import lightgbm
import numpy as np
import pyarrow as pa
import pytest
from sklearn import ensemble
from sklearn.datasets import load_wine

import jaxstop as js
from jaxstop.runtime.replay import stopping_rows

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
    rows, early = stopping_rows(fitted, traces), blocks.predict(X, fitted)
    assert len(set(early.trees)) > 1
    with pytest.raises(js.InputError, match="other blocks"):
        js.BoostedBlocks(model, 5).predict(X, js.fit(traces, families=["fixed"], folds=2))
    np.testing.assert_array_equal(early.trees, traces.spent[rows])
    np.testing.assert_array_equal(
        early.labels, names[staged[traces.stage[rows], X.index].argmax(1)]
    )


@pytest.mark.parametrize(
    "model",
    [
        ensemble.RandomForestClassifier(2),
        ensemble.GradientBoostingRegressor(n_estimators=2),
        lightgbm.LGBMRegressor(n_estimators=2, verbose=-1, n_jobs=1),
    ],
    ids=["forest", "regressor", "lightgbm regressor"],
)
def test_what_is_not_a_boosted_classifier_is_refused(model):
    with pytest.raises(js.InputError, match=r"[cC]lassifier"):
        js.BoostedBlocks(model.fit(*load_wine(return_X_y=True)))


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
