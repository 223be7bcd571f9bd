"""Compile the hot programs for an H100, with no card, and hold each to its budget."""

import argparse
import sys
import tempfile
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple
from unittest.mock import patch

import card
import jax
import numpy as np
import workloads
from hlo import Program
from jax.tree_util import Partial

import jaxstop
from jaxstop import ojt
from jaxstop.core import population
from jaxstop.core.memory import bytes_needed
from jaxstop.fitting.choice_points import ChoicePoints
from jaxstop.fitting.families import LOGISTIC, SMALL_MLP, GradientFamily, gradient
from jaxstop.sweep.baseline import summarise
from jaxstop.sweep.histogram import count_bins
from jaxstop.sweep.plan import Plan
from jaxstop.sweep.run import batch_size
from jaxstop.sweep.spec import read_spec
from jaxstop.sweep.study import Study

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
    study = Study(read_spec(spec), seed=0, memory=card.MEMORY * 0.75 / 2e9)
    plan, batches = Plan(study.spec, 0), 0
    programs: list[Any] = []
    for runs in map(plan.runs_of, range(plan.groups)):
        runner = study.runner(plan.settings(runs[0]))
        runner.compile(batch_size(len(runs), plan.runs), study.memory)
        programs += runner.compiled.stretch, runner.compiled.finish
        batches += -(-len(runs) // runner.width)
    return Compiled(programs, runner.compiled.length, batches)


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
    """All sixteen training sets of five nested folds."""
    train, programs = gradient.train_on_xla, []

    def only_compile(family: GradientFamily, episodes: int, *arrays: Any) -> Any:
        programs.append(compile_for_card(partial(train, family, episodes), *arrays))
        return jax.tree.map(lambda x: np.zeros(x.shape), programs[-1].out_info)

    with patch.object(gradient, "train_on_xla", only_compile):
        family.learn([family.prepare(ChoicePoints(workloads.votes(400)), 2e-6)] * 16, seed=0)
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
    def of(spec: Any, **more: Any) -> Callable[[Compiler], Compiled]:
        return partial(sweep, spec | {"seeds": 1000} | more if isinstance(spec, dict) else spec)

    table, faces = workloads.table_spec(folder), workloads.faces_spec(folder)
    sampled = {"estimator": "score_function", "batch": 32}
    ce_dga = {"kind": "ce_dga", "steps": 25, "batch": 0}
    own = {"problem": {"kind": "import", "target": workloads.drifting_walk}}
    yield "baseline, 10⁶ × 100 (all its rollouts)", baseline, Budget(35, 2)
    yield "the default sweep", of({}), Budget(25, 0.1)
    yield "`toy_dga.toml`", of(workloads.SPECS / "toy_dga.toml"), Budget(40, 0.1, batches=3)
    yield "a grid of 64 bins", of({"policy": {"bins": 64}}), Budget(35, 0.1)
    yield "a table of 40 stages", of(table), Budget(60, 1)
    yield "the same, score function", of(table, optimizer=sampled), Budget(60, 1)
    by_stage = {"kind": "mlp", "per_stage": True}
    yield "the same, MLP by stage", of(table, policy=by_stage), Budget(60, 2)
    yield "a user's simulator", of(own), Budget(60, 1)
    yield "faces, DGA", of(faces), Budget(60, 1)
    yield (
        "faces, CE-DGA, 10,000 runs",
        of(faces, optimizer=ce_dga, seeds=10_000),
        Budget(100, 32, 30),
    )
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
