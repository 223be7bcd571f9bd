"""Simulate the loop of query, question, fact, answer and assess (Holt, section 2).

`run` is one `jax.lax.scan` over the rounds of a task, so it can be vmapped. `agent_value` builds on
it, and `Apprentice` is its live counterpart.
"""

from functools import partial
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jaxtyping import Array, Bool, Float, Int

import jaxstop.core  # noqa: F401  (makes agents, tasks and metrics pytrees)
from jaxstop._util.backend import full_precision
from jaxstop.engine.tracing import tracing_for_launches
from jaxstop.ojt.agents import Agent, View, check_roles
from jaxstop.ojt.metrics import UNLIMITED, Metric
from jaxstop.ojt.neighbours import NONE, Belief, Model, NearestNeighbours
from jaxstop.ojt.task import Task


class History(NamedTuple):
    """The record of a run, as `run` returns it, with an entry for each round in each field.

    Args:
        query: The point to answer, or `NONE`.
        question: The point that was asked about, or `NONE`.
        answer: The label that was given for the query.
        wrong: Whether that was wrong.
        cost: The round's cost under the metric.
        overall_error: The error after the round, on the queries and all else outside the pool.
        held_out_error: The error after the round, on the points that the agent is never shown.
    """

    query: Int[Array, "*runs rounds"]
    question: Int[Array, "*runs rounds"]
    answer: Int[Array, "*runs rounds"]
    """`NONE` with no query, and for a guess before the first fact."""
    wrong: Float[Array, "*runs rounds"]
    """1 or 0. A guess counts as its chance of being wrong."""
    cost: Float[Array, "*runs rounds"]
    """The cost of the question and the answer, under the metric."""
    overall_error: Float[Array, "*runs rounds"]
    """After the round, on the queries and all else outside the pool: the paper's way."""
    held_out_error: Float[Array, "*runs rounds"]
    """After the round, on the points that the agent is never shown. NaN if there are none."""

    @property
    def cumulative_error(self) -> Float[Array, "*runs rounds"]:
        """The share of the queries so far that were answered wrongly."""
        return self.wrong.cumsum(-1) / jnp.maximum((self.query != NONE).cumsum(-1), 1)


class _State(NamedTuple):
    """What a simulation of on-the-job training carries from round to round.

    That is the agent's belief about labels, when each requested label is due, which points have
    come to be classified, and how many questions are left.
    """

    belief: Belief
    due: Int[Array, " points"]
    """The round in which a point's fact comes, or came."""
    arrived: Bool[Array, " points"]
    questions_left: Array


@partial(jax.jit, static_argnames="intervention")
@full_precision()
def run(agent: Agent, task: Task, metric: Metric, *, intervention: bool = True) -> History:
    """Take one agent through one task. `jax.vmap` over tasks, metrics or agents makes a batch.

    Args:
        agent: Chooses the questions.
        task: Its points and its queries.
        metric: What questions and wrong answers cost.
        intervention: If not, each answer is given before that round's question and facts.

    Returns:
        What happened, round by round.

    Examples:
        >>> from jaxstop.ojt import AlwaysAsk, budget
        >>> task = Task([[0], [1], [9]], [0, 0, 1], in_pool=[0, 0, 0], queries=[0, 1, 2])
        >>> history = run(AlwaysAsk(), task, budget(1))
        >>> history.question.tolist(), history.wrong.tolist()
        ([0, -1, -1], [0.0, 0.0, 1.0])
    """
    check_roles(agent, metric)
    rounds, points = len(task.queries), jnp.arange(len(task.labels))
    metric.check_sizes(rounds, len(points))
    model = NearestNeighbours.of(task.points, task.classes, task.in_pool)
    so_far = (task.queries != NONE).cumsum()
    queries_left = jnp.maximum(
        (so_far[-1] if metric.queries is None else metric.queries) - so_far, 0
    )
    queried = (task.queries[:, None] == points).any(axis=0)
    held_out = ~task.in_pool & ~queried
    if task.trainer is not None:
        held_out &= (task.trainer.unsolicited[:, None] != points).all(axis=0)

    def mistakes(belief: Belief) -> Array:
        guessed = belief.answers == NONE
        return jnp.where(guessed, 1 - 1 / task.classes, belief.answers != task.labels)

    def play(state: _State, round: Array) -> tuple[_State, History]:
        query, trainer = task.queries[round], jax.tree.map(lambda x: x[round], task.trainer)
        arrived = state.arrived | (points == query)
        askable = (task.in_pool | arrived) & (state.due == UNLIMITED)
        view = View(
            model,
            state.belief,
            metric,
            round,
            query,
            intervention if trainer is None else intervention & (trainer.delay == 0),
            task.in_pool,
            arrived,
            askable,
            state.questions_left,
            queries_left[round],
        )
        may_ask = (state.questions_left > 0) & (True if trainer is None else trainer.present)
        question = _question_if(may_ask, agent, view)
        asked = (points == question) & askable
        question = jnp.where(asked.any(), question, NONE)

        if trainer is None:
            due = jnp.where(asked, round, state.due)
            belief = model.add(state.belief, question, task.labels[question])
        else:
            due = jnp.where(asked, round + trainer.delay, state.due)
            due = jnp.where(points == trainer.unsolicited, jnp.minimum(due, round), due)
            belief = _add_all(model, state.belief, (due <= round) & trainer.present, task.labels)

        answering = belief if intervention else state.belief
        wrong = jnp.where(query == NONE, 0, mistakes(answering)[query])
        asking, erring = metric.costs(round, points)
        record = History(
            query,
            question,
            answer=jnp.where(query == NONE, NONE, answering.answers[query]),
            wrong=wrong,
            cost=asked.any() * asking[question] + wrong * erring[query],
            overall_error=mistakes(belief).mean(where=~task.in_pool | queried),
            held_out_error=mistakes(belief).mean(where=held_out),
        )
        return _State(belief, due, arrived, state.questions_left - asked.any()), record

    start = _State(
        model.empty(),
        due=jnp.full(len(points), UNLIMITED),
        arrived=jnp.zeros(len(points), bool),
        questions_left=jnp.asarray(metric.questions, int),
    )
    return jax.lax.scan(play, start, jnp.arange(rounds))[1]


def _question_if(needed: Array, agent: Agent, view: View) -> Array:
    """Return the point whose label the agent asks for, or `NONE` if no question is `needed`.

    It uses a `while_loop` because, under `vmap`, `cond` would always run the agent. The loop is
    skipped when no run of the batch needs a question.
    """
    if tracing_for_launches():  # which would have to ask the host about that loop in every round
        return jnp.where(needed, jnp.asarray(agent.question(view), int), NONE)

    def ask(loop: tuple[Array, Array]) -> tuple[Array, Array]:
        # The belief is made to depend on the loop, or XLA would hoist the work out of it.
        belief = jax.tree.map(lambda x: jnp.where(loop[0], x, 0), view.belief)
        return jnp.array(False), jnp.asarray(agent.question(view._replace(belief=belief)), int)

    return jax.lax.while_loop(lambda loop: loop[0], ask, (needed, jnp.array(NONE, int)))[1]


def _add_all(model: Model, belief: Belief, ready: Bool[Array, " points"], labels: Array) -> Belief:
    """Update the agent's belief with the true label of each point in `ready` that it lacks."""

    def waiting(belief: Belief) -> Array:
        return ready & (belief.labels == NONE)

    def add_one(belief: Belief) -> Belief:
        point = waiting(belief).argmax()
        return model.add(belief, point, labels[point])

    return jax.lax.while_loop(lambda belief: waiting(belief).any(), add_one, belief)
