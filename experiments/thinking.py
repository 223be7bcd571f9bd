"""Stopping a model's thinking: `fit` beside published rules, and its evidence beside the bill."""

import argparse
import logging
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
from helpers.billing_server import KEY, prompt, truth
from helpers.thinking_server import serving
from matplotlib.figure import Figure
from openai import OpenAI

import jaxstop
from jaxstop import llm

PRICES = (1e-5, 2e-5, 3.7e-5)  # the last is where answering at once ties with thinking to the end
FOLDS, RESAMPLES, DROP = 5, 10, 0.02
SERVERS = {  # what it caches, the price of a prompt's token, and how far through an answer settles
    "a prefix cache": ("everything", 1.0, 0.25),
    "no cache, and cheap prompts": ("", 0.05, 0.25),
    "no cache, and answers settle late": ("", 1.0, 0.8),
}


def published_rules(traces: jaxstop.Traces) -> dict[str, np.ndarray]:
    """For each rule, the row at which every setting of it stops, as [settings, instances]."""
    is_last = np.isin(np.arange(len(traces.cost)), traces.ends)

    def at_least(values: np.ndarray) -> np.ndarray:
        levels = np.unique(np.nanquantile(values, np.linspace(0, 1, 1001), method="lower"))
        return np.array([traces.first_rows((values >= x) | is_last) for x in [*levels, np.inf]])

    # A log with no probabilities has the share of probes that agree as its nearest thing.
    confidence = "confidence" if "confidence" in traces.feature_names else "answer_share"
    return {
        "a cap": at_least(traces.stage),
        "confidence": at_least(traces.column(confidence)),
        "the last k agree": at_least(traces.column("run_length")),
    }


def held_out(traces: jaxstop.Traces, price: float, seed: int) -> dict[str, np.ndarray]:
    """Each method's reward and cost, [2, instances], when tuned on the other folds' questions."""
    rules = published_rules(traces)
    found = {name: np.zeros((2, len(traces.lengths))) for name in ("fit", *rules)}
    folds = (np.random.default_rng(seed).permutation(traces.groups.max() + 1) % FOLDS)[
        traces.groups
    ]
    for tested in (folds == fold for fold in range(FOLDS)):
        fitted = jaxstop.fit(traces.take(np.flatnonzero(~tested)), price=price, seed=seed)
        found["fit"][:, tested] = fitted.replay(traces.take(np.flatnonzero(tested)))[:2]
        for name, rows in rules.items():
            best = rows[(traces.reward - price * traces.spent)[rows[:, ~tested]].mean(1).argmax()]
            found[name][:, tested] = traces.reward[best[tested]], traces.spent[best[tested]]
    return found


def against_the_rules(path: Path, seeds: int, plot: Path | None) -> None:
    traces, points = jaxstop.read_traces(path), list[dict[str, np.ndarray]]()
    for price in PRICES:
        trials = [held_out(traces, price, seed) for seed in range(seeds)]
        means = {name: np.mean([each[name] for each in trials], axis=0) for name in trials[0]}
        utility = {name: 100 * (reward - price * cost) for name, (reward, cost) in means.items()}
        best = max(list(utility)[1:], key=lambda name: utility[name].mean())
        sizes = np.bincount(traces.groups)
        leads = np.bincount(traces.groups, utility["fit"] - utility[best]) / sizes
        if not points:
            print(f"| price | {' | '.join(means)} | lead over the best |\n|--:|{'--:|' * 5}")
        cells = [f"{each.mean():.2f}" for each in utility.values()]
        error = leads.std(ddof=1) / np.sqrt(len(leads))
        print(
            f"| {price:g} | {' | '.join(cells)} | {leads.mean():+.2f} ± {error:.2f} |", flush=True
        )
        points.append({name: each.mean(axis=1) for name, each in means.items()})
    if plot is not None:
        figure = Figure(figsize=(5.5, 3.6), layout="constrained")
        axes = figure.subplots()
        for name in points[0]:
            reward, cost = np.transpose([each[name] for each in points])
            axes.plot(cost, 100 * reward, "o-", label=name)
        every = traces.spent[traces.ends].mean(), 100 * traces.reward[traces.ends].mean()
        axes.plot(*every, "k*", markersize=10, label="thinking to the end")
        axes.set(xlabel="tokens", ylabel="accuracy on held-out questions, %")
        axes.legend(frameon=False)
        figure.savefig(plot, dpi=130)


def false_certificates(population: jaxstop.Traces, seed: int) -> int:
    """Fit on samples of some chains, and count the policies that lose too much on all of them."""
    rng, count = np.random.default_rng(seed), len(population.lengths)
    samples = (population.take(rng.integers(count, size=count)) for _ in range(RESAMPLES))
    fits = (jaxstop.fit(replace(x, groups=np.arange(count)), max_drop=DROP) for x in samples)
    full = population.reward[population.ends].mean()
    return sum(full - jaxstop.evaluate(fitted, population).reward > DROP for fitted in fits)


def trial(kind: str, seed: int, logged: int, new: int) -> list[float]:
    """The evidence, the bill, the plain request's bill, the drop, and false certificates."""
    cache, prompt_price, settles = SERVERS[kind]
    questions, prices = range(first := seed * 10**6, first + logged + new), (prompt_price, 1, 0)
    prompts, truths = list(map(prompt, questions)), list(map(truth, questions))
    with serving(cache=cache, settles=settles) as server, TemporaryDirectory() as folder:
        client = OpenAI(base_url=server.url, api_key=KEY)
        model, path = (
            llm.Model(client, "model", answer=r"\d+", prices=prices),
            Path(folder, "calls"),
        )
        traces = llm.record_thinking(
            model, prompts[:logged], path, every=32, truths=truths[:logged]
        )
        policy, before = jaxstop.fit(traces, max_drop=DROP, seed=seed), len(server.ledger)
        answers = [llm.think(policy, model, each).answer for each in prompts[logged:]]
        bill, before = server.bill(prices, before), len(server.ledger)
        server.kept.clear()
        plain = [
            server.go_on(server.rendered([{"role": "user", "content": x}]), None)[0][-1][0].strip()
            for x in prompts[logged:]
        ]
        right, full = (np.equal(each, truths[logged:]).mean() for each in (answers, plain))
        return [
            policy.evidence["held_out"]["cost"],
            bill / new,
            server.bill(prices, before) / new,
            full - right,
            false_certificates(traces, seed),
        ]


def against_the_bill(seeds: int, logged: int, new: int) -> Iterator[str]:
    yield (
        "| the server has | predicted | bill | largest gap in a seed | one plain request "
        "| accuracy lost, points | false certificates |"
    )
    yield "|---|--:|--:|--:|--:|--:|--:|"
    for kind in SERVERS:
        trials = np.array([trial(kind, seed, logged, new) for seed in range(seeds)])
        (evidence, bill, plain, drop, _), gap = (
            trials.mean(axis=0),
            np.abs(trials[:, 1] / trials[:, 0] - 1).max(),
        )
        false = f"{trials[:, 4].sum():.0f} of {seeds * RESAMPLES}"
        costs = f"{evidence:.1f} | {bill:.1f} | {gap:.1%} | {plain:.1f}"
        yield f"| {kind} | {costs} | {100 * drop:.1f} | {false} |"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument(
        "--log", type=Path, help="compare the rules on this table, and bill nothing"
    )
    parser.add_argument("--plot", type=Path, help="for that table's accuracy against tokens")
    parser.add_argument("--seeds", type=int, default=3)
    parser.add_argument("--logged", type=int, default=800)
    parser.add_argument("--new", type=int, default=1000)
    options = parser.parse_args()
    logging.disable(logging.WARNING)
    if options.log:
        against_the_rules(options.log, options.seeds, options.plot)
    for line in () if options.log else against_the_bill(options.seeds, options.logged, options.new):
        print(line, flush=True)


if __name__ == "__main__":
    main()
