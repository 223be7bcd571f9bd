"""The paper's model and agents, written out point by point. Facts are {point: ±1}."""

from itertools import combinations

import numpy as np

from jaxstop import ojt


def random_task(seed, points=14, pool=7, classes=2, **fields):
    random = np.random.default_rng(seed)
    queries = fields.pop("queries", pool + np.arange(points - pool))
    labels = random.integers(classes, size=points)
    cloud = random.normal(size=(points, 2)) + labels[:, None]
    return ojt.Task(cloud, labels, np.arange(points) < pool, queries, classes=classes, **fields)


class Oracle:
    def __init__(self, task):
        self.distance = np.linalg.norm(task.points[:, None] - task.points, axis=-1)
        pairs = combinations(np.flatnonzero(task.in_pool), 2)
        self.sigma = np.mean([self.distance[pair] for pair in pairs]) / 4

    def gamma(self, a, b):
        return np.exp(-self.distance[a, b] / self.sigma) / 4

    def nearest(self, facts, x):
        return sorted(facts, key=lambda point: self.distance[x, point])[:2]

    def positive(self, facts, x):
        if x in facts:
            return (1 + facts[x]) / 2
        near = self.nearest(facts, x)
        pull = sum(facts[point] * self.gamma(x, point) for point in near)
        tie = facts[near[0]] * facts[near[1]] * self.gamma(*near) if len(near) == 2 else 0
        return 0.5 + pull / (0.5 + 2 * tie)

    def unc(self, facts, x):
        return min(self.positive(facts, x), 1 - self.positive(facts, x))

    def outcomes(self, facts, question):
        chance = self.positive(facts, question)
        return [(chance, facts | {question: 1}), (1 - chance, facts | {question: -1})]

    def unc_given(self, facts, x, question):
        return sum(chance * self.unc(after, x) for chance, after in self.outcomes(facts, question))
