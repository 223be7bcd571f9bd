import jax
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from jaxstop import ojt
from tests.ojt.oracle import Oracle, random_task

known_points = st.lists(st.integers(0, 13), max_size=6, unique=True)


def taught(task, known):
    model = ojt.NearestNeighbours.of(task.points, task.classes, task.in_pool)
    belief = model.empty()
    for point in known:
        belief = model.add(belief, point, task.labels[point])
    return model, belief


@given(st.integers(0, 1000), known_points)
def test_unc_and_lookahead_follow_the_formulas(seed, known):
    task = random_task(seed)
    (model, belief), oracle = taught(task, known), Oracle(task)
    facts = {point: 2 * task.labels[point] - 1 for point in known}
    assert model.uncertainty(belief) == pytest.approx([oracle.unc(facts, x) for x in range(14)])
    given_each = [[oracle.unc_given(facts, x, q) for q in range(14)] for x in range(14)]
    np.testing.assert_allclose(model.uncertainty_given(belief), given_each, atol=1e-9)


@given(st.integers(0, 1000), known_points, st.integers(2, 4))
def test_lookahead_is_the_mean_over_adding_each_label(seed, known, classes):
    model, belief = taught(random_task(seed, classes=classes), known)
    chances = model.probability(belief, np.arange(classes)[:, None])
    assert chances.sum(axis=0) == pytest.approx(1)
    for question in set(range(14)) - set(known):
        after = [model.uncertainty(model.add(belief, question, c)) for c in range(classes)]
        lookahead = model.uncertainty_given(belief, np.array([question]))[:, 0]
        np.testing.assert_allclose(lookahead, chances[:, question] @ after, atol=1e-9)


@given(st.integers(0, 1000), st.permutations(range(6)))
def test_remove_undoes_add_in_any_order_even_on_a_grid_of_ties(seed, order):
    task = random_task(seed)
    task = ojt.Task(task.points.round(), task.labels, task.in_pool, task.queries)
    model, belief = taught(task, order)
    jax.tree.map(np.testing.assert_allclose, model.remove(belief, 5), taught(task, range(5))[1])


@pytest.mark.parametrize("points", [[[0, 7], [0, 7], [0, 7], [1, 7]], [[3, 3]] * 4])
def test_duplicates_with_opposite_labels_and_constant_columns_are_safe(points):
    model = ojt.NearestNeighbours.of(np.array(points, float))
    belief = model.belief(np.array([0, 1, ojt.NONE, ojt.NONE]))
    assert model.uncertainty(belief).tolist() == [0, 0, 0.5, 0.5]
    assert np.isfinite(model.uncertainty_given(belief)).all()
