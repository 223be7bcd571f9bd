import numpy as np
import pytest
from sklearn.linear_model import LogisticRegression

from jaxstop.stats.logistic import logistic_weights


@pytest.mark.parametrize(("sharpness", "start"), [(1, 0), (1000, 0), (1, -30)])
def test_it_finds_what_scikit_learn_does_on_separable_classes_and_from_afar(sharpness, start):
    rng = np.random.default_rng(0)
    inputs, shares = rng.normal(size=(500, 4)), rng.uniform(0.5, 2, 500)
    labels = sharpness * inputs @ [1, -2, 0, 0.5] > rng.logistic(size=500)
    peer = LogisticRegression(C=1 / 0.3, fit_intercept=False, tol=1e-10, solver="newton-cg")
    signed = np.where(labels[:, None], inputs, -inputs)
    assert logistic_weights(signed, np.full(4, start), 0.3, shares) == pytest.approx(
        peer.fit(inputs, labels, shares).coef_[0], abs=1e-3
    )
