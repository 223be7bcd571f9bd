"""Stopping a majority vote, from a sampler to the time that a policy saves.

The sampler stands in for an LLM. It reads a digit from a random handful of its pixels, so its
answers vary, and vary most on the hard ones.
"""

import time

import numpy as np
from sklearn.datasets import load_digits

import jaxstop

SAMPLES, PIXELS = 40, 16
PRICE = 1e-3  # a point of accuracy is worth ten samples

images, labels = load_digits(return_X_y=True)
known, logged, new = np.array_split(np.random.default_rng(0).permutation(len(images)), 3)
memory = images[known]


def sample(image: np.ndarray, rng: np.random.Generator) -> int:
    pixels = rng.choice(len(image), PIXELS, replace=False)
    distances = np.abs(memory[:, pixels] - image[pixels]).sum(axis=1)
    return int(labels[known[distances.argmin()]])


def vote_fully(index: int) -> tuple[int, int]:
    rng = np.random.default_rng(index)
    return int(np.bincount([sample(images[index], rng) for _ in range(SAMPLES)]).argmax()), SAMPLES


def vote(index: int, policy: jaxstop.FittedPolicy) -> tuple[int, int]:
    rng, run = np.random.default_rng(index), policy.start()
    while not run.should_stop_on_answer(sample(images[index], rng), cost=1):
        pass
    return run.answer, run.stages


def main() -> None:
    rng = np.random.default_rng(0)
    answers = [[sample(images[index], rng) for _ in range(SAMPLES)] for index in logged]
    traces = jaxstop.traces_from_votes(answers, 1, labels[logged].tolist(), orders=3)
    policy = jaxstop.fit(traces, price=PRICE)

    print(f"| {len(new)} new digits | accuracy, % | samples | ms |\n|---|--:|--:|--:|")
    for name, solve in {"every sample": vote_fully, "stopped": lambda i: vote(i, policy)}.items():
        start = time.perf_counter()
        results, counts = np.transpose([solve(index) for index in new])
        seconds, accuracy = time.perf_counter() - start, np.mean(results == labels[new])
        print(f"| {name} | {100 * accuracy:.1f} | {counts.mean():.1f} | {1000 * seconds:.0f} |")


if __name__ == "__main__":
    main()
