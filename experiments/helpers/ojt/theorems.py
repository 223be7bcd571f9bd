"""The paper's two theorems by experiment, and what happens where their premises fail."""

from functools import partial

import jax
import numpy as np
from helpers.ojt.data import POOL, TEST, Table, stack, task_of

from jaxstop import ojt

QUESTIONS = 20
HORIZONS = (25, 50, 100, 200, 400, 800)
TRADITIONAL = ojt.ActiveLearner(sees_queries=False)


@partial(jax.jit, static_argnames="intervention")
def run_all(agent: ojt.Agent, tasks: ojt.Task, intervention: bool = True) -> ojt.History:
    metric = ojt.budget(QUESTIONS)
    return jax.vmap(lambda task: ojt.run(agent, task, metric, intervention=intervention))(tasks)


def percent(by_run: np.ndarray) -> tuple[float, float]:
    """The mean, and its standard error."""
    by_run = 100 * np.asarray(by_run, float)
    return by_run.mean(), by_run.std(ddof=1) / len(by_run) ** 0.5


def final_error(agent: ojt.Agent, tasks: ojt.Task, intervention: bool = True) -> np.ndarray:
    return np.asarray(run_all(agent, tasks, intervention).cumulative_error)[:, -1]


def stream(table: Table, kind: str, queries: int, random: np.random.Generator) -> ojt.Task:
    """Queries that are like the pool, that come from elsewhere, or that drift away from it."""
    rows = random.permutation(len(table[1]))
    outward = np.linalg.norm(table[0] - table[0][rows[0]], axis=1).argsort()
    corner, rest = map(random.permutation, np.split(outward, [max(len(rows) // 4, POOL)]))
    if kind == "same":
        pool, test = rows[:POOL], rows[POOL : POOL + TEST]
    elif kind == "elsewhere":
        pool, test = rest[:POOL], corner[:TEST]
    else:
        pool = corner[:POOL]
        others = outward[~np.isin(outward, pool)]
        test = others[np.linspace(0, len(others) - 1, TEST).astype(int)]
        return task_of(table, pool, test, np.linspace(0, TEST - 1, queries).astype(int))
    return task_of(table, pool, test, np.arange(queries) % TEST)


def without_intervention(table: Table, runs: int, random: np.random.Generator) -> dict:
    """Theorem 4.1: each agent's gain over an active learner that never looks at a query."""
    gains = {}
    for kind in ("same", "elsewhere", "drift"):
        tasks = stack([stream(table, kind, 100, random) for _ in range(runs)])
        traditional = final_error(TRADITIONAL, tasks, False)
        errors = {
            "ojt_without_intervention": final_error(ojt.Lookahead(), tasks, False),
            "ojt": final_error(ojt.Lookahead(), tasks),
            "learned": final_error(ojt.Learned(), tasks),
        }
        gains[kind] = {"traditional_error": percent(traditional)} | {
            name: percent(traditional - error) for name, error in errors.items()
        }
    return gains


def gain_from_intervention(table: Table, runs: int, random: np.random.Generator) -> dict:
    """Theorem 4.2: by k_q, the OJT agent's error without intervention less its error with it."""
    gains = {}
    for queries in HORIZONS:
        tasks = stack([stream(table, "same", queries, random) for _ in range(runs)])
        late, prompt = (final_error(ojt.Lookahead(), tasks, each) for each in (False, True))
        gains[str(queries)] = percent(late - prompt)
    return gains
