"""Trace tables whose truth is known, because they are drawn from a finite population."""

from dataclasses import replace

import numpy as np
from numpy.typing import ArrayLike
from scipy.special import expit, logit

import jaxstop


def evidence_log(
    seed: int, groups: int, stages: int, most_repeats: int = 1, least_ease: float = 0.2
) -> jaxstop.Traces:
    """Each stage adds noisy evidence for the right one of two answers.

    Harder questions are repeated more and cost more, so weighing groups wrongly would show.
    """
    rng = np.random.default_rng(seed)
    ease = rng.uniform(size=groups)
    group = np.repeat(np.arange(groups), 1 + ((1 - ease) * most_repeats).astype(int))
    shape = (len(group), stages)
    evidence = rng.normal(least_ease + 1.3 * ease[group, None], 1, shape).cumsum(axis=1)
    return jaxstop.Traces.from_arrays(
        np.stack([np.abs(evidence), rng.normal(size=shape)], axis=-1).round(3),
        rng.lognormal(-ease[group, None], 0.3, shape).round(3),
        evidence > 0,
        groups=group,
        feature_names=["margin", "noise"],
    )


def draw_groups(population: jaxstop.Traces, count: int, seed: int) -> jaxstop.Traces:
    """With replacement, so that a policy's means on the population are exactly its true ones."""
    sizes = np.bincount(population.groups)
    firsts = sizes.cumsum() - sizes
    drawn = np.random.default_rng(seed).integers(len(sizes), size=count)
    instances = np.concatenate([np.arange(firsts[g], firsts[g] + sizes[g]) for g in drawn])
    return replace(population.take(instances), groups=np.repeat(np.arange(count), sizes[drawn]))


def with_segments(traces: jaxstop.Traces) -> jaxstop.Traces:
    """A fifth of the instances are "tricky": their margin at the first stage overstates."""
    tricky = np.random.default_rng([0, 2]).random(len(traces.lengths)) < 0.2
    features = traces.features.copy()
    features[traces.starts[tricky], 0] += 0.7
    return replace(
        traces, features=features, segments={"kind": np.where(tricky, "tricky", "plain")}
    )


def served(
    policy: jaxstop.FittedPolicy, traces: jaxstop.Traces, audit: float, seed: int
) -> jaxstop.Traces:
    """The log that a live system writes, when it meets these instances of one length."""
    count, stages = len(traces.lengths), int(traces.lengths.max())
    batch = policy.start_batch(
        count, audit=audit, rng=np.random.default_rng([seed, 1])
    )  # not the stream that drew them
    for stage in range(stages):
        if len(batch.running):
            rows = traces.starts[batch.running] + stage
            features = dict(zip(traces.feature_names, traces.features[rows].T, strict=True))
            batch.should_stop(features | {"group": traces.groups[batch.running]}, traces.cost[rows])
    return jaxstop.read_traces(batch.rows(rewards=traces.reward.reshape(count, stages)))


def rare_class_log(
    seed: int, count: int, share: float, separations: ArrayLike, costs: ArrayLike
) -> jaxstop.Traces:
    """Each stage scores an instance, and a `share` of them are positives, which score higher.

    At each stage they lie that many standard deviations above the rest. A stage answers with the
    likelier class, and its one feature is its probability of a positive.
    """
    rng, apart = np.random.default_rng(seed), np.array(separations)
    truths = rng.random(count) < share
    scores = rng.normal(size=(count, len(apart))) + apart * truths[:, None]
    probability = expit(apart * (scores - apart / 2) + logit(share))
    answers = probability > 0.5
    return jaxstop.Traces.from_arrays(
        probability,
        costs,
        answers == truths[:, None],
        feature_names=["probability"],
        answers=answers.astype(int),
        truths=truths.astype(int),
    )
