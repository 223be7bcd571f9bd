"""Compile the hot programs on XLA for an H100, with no card, and hold each to its budget."""

import argparse
import sys
import tempfile
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple
from unittest.mock import patch

sys.path.append(str(Path(__file__).parents[1] / "bench"))

import card
import jax
import numpy as np
import workloads
from hlo import Program
from jax.tree_util import Partial

import jaxstop
from jaxstop import ojt
from jaxstop.core import population
from jaxstop.engine.memory import bytes_needed
from jaxstop.fitting.families import LOGISTIC, SMALL_MLP, GradientFamily, gradient
from jaxstop.sweep.baseline import summarise
from jaxstop.sweep.histogram import count_bins

Compiler = Callable[..., Any]


class Compiled(NamedTuple):
    programs: list[Any]
    steps: int
    """The turns of its training loop. With 0, the kernels of the whole program are counted."""
    batches: int = 1


class Budget(NamedTuple):
    kernels: int
    gigabytes: float
    batches: int = 1


def sweep(spec: Any, _: Compiler) -> Compiled:
    programs: list[Any] = []
    batches = 0
    for group in workloads.groups(spec, "xla"):
        group.compile()
        programs += group.runner.compiled.stretch, group.runner.compiled.finish
        batches += -(-len(group.runs) // group.runner.width)
    return Compiled(programs, group.runner.compiled.length, batches)


def baseline(compile_for_card: Compiler) -> Compiled:
    policy, key = jaxstop.SigmoidGrid(), jax.random.key(0)
    params_of = Partial(jaxstop.random_params, policy, key)
    shared = population.Simulation(jaxstop.MailSorter(), policy, params_of, key, 0), 0, 0, 10**6 - 1
    sum_blocks = population.compilers(100, 100, "xla")[1]
    programs = [compile_for_card(lambda shared: sum_blocks(shared, (1, 10**6)), shared)]
    with jax.enable_x64():
        scores = np.zeros(10**6, np.float32)
        programs.append(compile_for_card(summarise, scores, jaxstop.Means(scores, scores)))
        programs.append(compile_for_card(count_bins, scores, 0.05, 0.0))
    return Compiled(programs, 0)


def fit(family: GradientFamily, compile_for_card: Compiler) -> Compiled:
    train, programs = gradient.train_on_xla, []

    def only_compile(family: GradientFamily, episodes: int, *arrays: Any) -> Any:
        programs.append(compile_for_card(partial(train, family, episodes), *arrays))
        return jax.tree.map(lambda x: np.zeros(x.shape), programs[-1].out_info)

    with patch.multiple(gradient, train_on_xla=only_compile, _fuser=lambda *_: lambda *_: None):
        workloads.learn(family)
    return Compiled(programs, family.steps)


def on_the_job(compile_for_card: Compiler) -> Compiled:
    def play(key: Any) -> Any:
        task, metric = ojt.budget_lesson(key)
        agents = ojt.Learned(), ojt.Lookahead(), ojt.ActiveLearner()
        return [ojt.run(agent, task, metric).cost for agent in agents]

    keys = jax.random.split(jax.random.key(0), 100)
    rounds = jax.eval_shape(play, keys[0])[0].size
    return Compiled([compile_for_card(jax.vmap(play), keys)], rounds)


def require_that_faults_show(compile_for_card: Compiler) -> None:
    """XLA's text changes between versions, and a reader that missed a fault would pass anything."""

    def faulty(matrix: Any, rows: Any) -> Any:
        return jax.lax.fori_loop(0, rows[0], lambda _, x: (x @ x).at[rows].add(x), matrix)

    text = compile_for_card(faulty, np.zeros((256, 256), np.float32), np.arange(256)).as_text()
    if not all(faults := Program(text).faults()):
        sys.exit(f"A program with one of each fault shows {faults}. Mend hlo.py.")


def cases(folder: Path) -> Iterator[tuple[str, Callable[[Compiler], Compiled], Budget]]:
    larger = {
        "`toy_dga.toml`": Budget(40, 0.1, batches=3),
        "the table, an MLP by stage": Budget(60, 2),
        "CE-DGA on the faces": Budget(100, 32, batches=3),
    }
    yield "the baseline (all its rollouts)", baseline, Budget(35, 2)
    for name, spec in workloads.sweeps(folder).items():
        yield name, partial(sweep, spec), larger.get(name, Budget(60, 1))
    yield "`fit`'s logistic", partial(fit, LOGISTIC), Budget(60, 0.5)
    yield "`fit`'s MLP", partial(fit, SMALL_MLP), Budget(60, 0.5)
    yield "on-the-job agents (a round)", on_the_job, Budget(100, 2)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("only", nargs="*", help="words from the names of the programs to compile")
    parser.add_argument("--dump", type=Path, help="a folder for the compiled text")
    args, failed = parser.parse_args(), []
    print(f"Compiled for an {card.NAME} by JAX {jax.__version__}, and not run.\n")
    print(
        "| program | kernels a step | loops of unknown length | nondeterministic scatters "
        "| reduced-precision products | GB | batches |\n|---|--:|--:|--:|--:|--:|--:|"
    )
    with tempfile.TemporaryDirectory() as folder, card.compiling_for_the_card() as compiler:
        require_that_faults_show(compiler)
        for name, make, budget in cases(Path(folder)):
            if args.only and not any(word in name for word in args.only):
                continue
            compiled, steps, batches = make(compiler)
            texts = [each.as_text() for each in compiled]
            programs = list(map(Program, texts))
            kernels = max(each.kernels_a_step(steps) for each in programs)
            faults = np.sum([each.faults() for each in programs], axis=0)
            gigabytes = max(map(bytes_needed, compiled)) / 1e9
            cells = name, kernels, *faults, f"{gigabytes:.2g}", batches
            print("|", " | ".join(map(str, cells)), "|", flush=True)
            if (
                faults.any()
                or not kernels
                or np.greater([kernels, gigabytes, batches], budget).any()
            ):
                failed.append(f"{name} is over its {budget}, or has a fault.")
            if args.dump:
                (args.dump / f"{name}.txt").write_text("\n".join(texts))
    sys.exit("\n".join(failed) or None)


if __name__ == "__main__":
    main()
