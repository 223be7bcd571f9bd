"""A vote's evidence against its bill, through the OpenAI SDK and a server that keeps a ledger."""

import argparse
import logging
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
from helpers.billing_server import KEY, prompt, serving, truth
from openai import OpenAI

import jaxstop
from jaxstop import llm

SAMPLES, PRICES = 16, (1, 4)
SHAPES = [(40, 1), (600, 1), (300, 200)]  # the tokens of a prompt and of a reply


def trial(shape: tuple[int, int], seed: int, logged: int, new: int) -> list[float]:
    """Predicted and billed cost, one request's bill, requests, and both accuracies."""
    questions = range(first := seed * (logged + new), first + logged + new)
    prompts, truths = [prompt(x, shape[0]) for x in questions], list(map(truth, questions))
    with serving(reply_tokens=shape[1], seed=seed) as server, TemporaryDirectory() as folder:
        client = OpenAI(base_url=server.url, api_key=KEY)
        model = llm.Model(client, "small", answer=r"\d+", prices=PRICES)

        def every_sample(part: slice, name: str) -> jaxstop.Traces:
            path, rights = Path(folder, name), truths[part]
            return llm.record_votes(model, prompts[part], path, samples=SAMPLES, truths=rights)

        policy = jaxstop.fit(every_sample(slice(logged), "logged"), max_drop=0.02, seed=seed)
        before = len(server.ledger)
        answers = [llm.vote(policy, model, each).answer for each in prompts[logged:]]
        bill, served = server.bill(PRICES, before), len(server.ledger)
        rival = every_sample(slice(logged, None), "new")
        return [
            policy.evidence["held_out"]["cost"],
            bill / new,
            server.bill(PRICES, served) / new,
            (served - before) / new,
            100 * np.equal(answers, truths[logged:]).mean(),
            100 * rival.reward[rival.ends].mean(),
        ]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seeds", type=int, default=5)
    parser.add_argument("--logged", type=int, default=1500)
    parser.add_argument("--new", type=int, default=1500)
    options = parser.parse_args()
    logging.disable(logging.WARNING)
    print(
        "| prompt, reply | evidence | bill | largest gap | one request | requests "
        "| accuracy, % | of one request |\n|---|--:|--:|--:|--:|--:|--:|--:|"
    )
    for shape in SHAPES:
        trials = np.array(
            [trial(shape, x, options.logged, options.new) for x in range(options.seeds)]
        )
        evidence, bill, rival, requests, accuracy, full = trials.mean(axis=0)
        gap = np.abs(trials[:, 1] / trials[:, 0] - 1).max()
        print(
            f"| {shape[0]}, {shape[1]} | {evidence:,.1f} | {bill:,.1f} | {gap:.1%} | {rival:,.1f} "
            f"| {requests:.2f} | {accuracy:.1f} | {full:.1f} |"
        )


if __name__ == "__main__":
    main()
