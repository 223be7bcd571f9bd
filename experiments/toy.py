"""Figure 2: random policies before and after DGA, as one batched computation."""

import argparse
import json

import jax
import numpy as np
import optax
from matplotlib.figure import Figure

import jaxstop

STARTS, STEPS, BATCH = 1000, 1000, 10
OPTIMUM = 20 / 3
METHODS = {
    "after": (jaxstop.score_function, optax.sgd(lambda count: 5 / (count + 1))),
    "adam": (jaxstop.score_function, optax.adam(0.3)),
    "improved": (jaxstop.exact_sum, optax.adam(0.3)),
}
LABELS = {
    "before": "before: random",
    "after": "after: the paper's DGA",
    "adam": "the paper's estimate, with Adam",
    "improved": "improved: the exact sum, with Adam",
}

problem, policy = jaxstop.MailSorter(), jaxstop.SigmoidGrid()


def exact_rates(key: jax.Array) -> dict[str, jax.Array]:
    """One start, and every method from it on the same envelopes."""
    start_key, train_key = jax.random.split(key)
    params = {"before": jaxstop.random_params(policy, start_key)}
    for name, (estimator, transform) in METHODS.items():
        value = jaxstop.value_function(problem, policy, jaxstop.rate, estimator, BATCH)
        optimizer = jaxstop.dga(value, transform)
        params[name], _ = jaxstop.train(optimizer, params["before"], train_key, STEPS)
    return {name: problem.exact_rate(policy, each) for name, each in params.items()}


def plot(rates: dict[str, np.ndarray]) -> Figure:
    figure = Figure(figsize=(9, 3.4), layout="constrained")
    paper, ours = figure.subplots(1, 2)
    edges = np.linspace(0, 8, 41).tolist()
    for index, name in enumerate(("before", "after")):
        paper.hist(rates[name], edges, color=f"C{index}", alpha=0.75, label=LABELS[name])
    paper.set(title="Figure 2", xlabel="true rate", ylabel="policies", xlim=(0, 8))
    paper.margins(y=0.25)
    paper.legend(frameon=False)

    shares = np.linspace(0, 1, STARTS)
    for name, label in LABELS.items():
        ours.plot(np.sort(1 - rates[name] / OPTIMUM), shares, label=label)
    ours.set(title="The same envelopes, used better", xscale="log", ylabel="share of policies")
    ours.set(xlabel="shortfall from the optimum", ylim=(0, 1.55), yticks=[0, 0.5, 1])
    ours.legend(frameon=False, loc="upper left", fontsize="small")
    return figure


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--plot", metavar="FILE", help="draw the histograms")
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--json", action="store_true")
    args = parser.parse_args()

    keys = jax.random.split(jax.random.key(args.seed), STARTS)
    rates = jax.tree.map(np.float64, jaxstop.map_runs(exact_rates)(keys))
    summary = {
        name: {"mean": rates[name].mean(), "median": np.median(rates[name])} for name in LABELS
    }
    if args.plot:
        plot(rates).savefig(args.plot, dpi=110)
    if args.json:
        print(json.dumps(summary))
        return
    print(f"{STARTS} starts × {STEPS} steps × {BATCH} envelopes. The optimum is {OPTIMUM:.3f}.\n")
    print("| true rate | mean | median |\n|---|--:|--:|")
    for name, label in LABELS.items():
        print("| {} | {mean:.3f} | {median:.3f} |".format(label, **summary[name]))


if __name__ == "__main__":
    main()
