"""`jaxstop baseline`: score a million random policies, as the paper's baseline does."""

from pathlib import Path
from typing import Annotated, Any, NamedTuple

import typer

from jaxstop._util.progress import progress_bar
from jaxstop.cli.backend import Engine, EngineOption, HostsOption, join_hosts
from jaxstop.cli.console import JsonFlag, SeedOption, print_json, print_table
from jaxstop.cli.stopwatch import stopwatch
from jaxstop.cli.table_flags import EncodingOption
from jaxstop.errors import InputError
from jaxstop.storage.files import check_writable

_PAPER = {"max": 6.85, "min": 0.34, "mean": 1.60}
_PAPERS_BIN_WIDTH = 0.05
_MOST = 2_000_000_000


class _Task(NamedTuple):
    """The problem, policy family and objective with which random policies are drawn and scored."""

    problem: Any
    policy: Any
    objective: Any
    score: str
    """What the objective is called."""
    judge: Any
    """From the winner's parameters to its `best_exact`, and any `test`."""
    study: Any = None
    """That of the spec, if there is one."""


def baseline(
    policies: Annotated[int, typer.Option(min=1, max=_MOST, help="How many.")] = 1_000_000,
    episodes: Annotated[int, typer.Option(min=1, max=_MOST, help="Instances for each.")] = 100,
    spec: Annotated[
        Path | None,
        typer.Option(metavar="FILE", help="Take the problem, policy and objective of this spec."),
    ] = None,
    out: Annotated[
        Path | None, typer.Option(metavar="FILE", help="Save the winner as a policy file.")
    ] = None,
    histogram: Annotated[
        Path | None, typer.Option(metavar="FILE", help="Plot the scores to a .png, .svg or .pdf.")
    ] = None,
    scores: Annotated[
        Path | None,
        typer.Option(metavar="FILE", help="Write all scores, rewards and times as a table."),
    ] = None,
    hosts: HostsOption = None,
    engine: EngineOption = Engine.auto,
    seed: SeedOption = 0,
    encoding: EncodingOption = None,
    as_json: JsonFlag = False,
) -> None:
    """Run a million random policies, on the paper's mail sorter or on a spec's problem."""
    _check_paths(spec, encoding, histogram, scores)
    if out is not None:
        check_writable(out)
        if out.resolve() in [each.resolve() for each in (scores, histogram, spec) if each]:
            raise InputError(f"{out} is named twice. Give --out a file of its own.")
    speaks = join_hosts(hosts)

    import jax

    from jaxstop.sweep.baseline import random_baseline

    # Its shapes seldom change, so even its smallest functions are worth keeping.
    jax.config.update("jax_persistent_cache_min_compile_time_secs", 0)
    task = _papers_task() if spec is None else _task_of(spec, encoding, seed, engine.value)
    with progress_bar("Simulating", quiet=not speaks) as progress, stopwatch() as seconds:
        result = random_baseline(
            task.problem,
            task.policy,
            jax.random.key(seed),
            policies=policies,
            episodes=episodes,
            bin_width=_PAPERS_BIN_WIDTH if spec is None else None,
            progress=progress,
            engine=engine.value,
            objective=task.objective,
            keep_scores=scores is not None,
        )
    if not speaks:
        return
    found = {name: getattr(result, name) for name in _PAPER} | task.judge(result.winner)
    title = (
        f"{policies:,} random policies × {episodes:,} {'instances' if spec else 'envelopes'} each"
    )
    if histogram is not None:
        _save_histogram(histogram, result, found, task.score, title)
    if scores is not None and result.means is not None:
        from jaxstop.io.write import write_table

        write_table({"objective": result.scores, **result.means._asdict()}, scores)
    if out is not None:
        found |= {"out": str(out), "deployed": _save(task, result.winner, out, seed, engine.value)}
    if as_json:
        sizes = {"policies": policies, "episodes": episodes}
        print_json({**sizes, **found, "engine": result.engine, **seconds})
        return
    print(f"{title}: {task.score}\n")
    _print_scores(found, beside_paper=spec is None)
    processor = "the fused engine" if result.engine == "fused" else jax.devices()[0].device_kind
    print(
        f"{policies * episodes:,} rollouts and the race took {seconds['run_s']:.2f} s on "
        f"{processor}, after {seconds['compile_s']:.1f} s of compilation."
    )


def _check_paths(
    spec: Path | None, encoding: str | None, histogram: Path | None, scores: Path | None
) -> None:
    """Refuse a bad spec or an output that cannot be written, before the long work starts."""
    if spec is not None:
        from jaxstop.sweep.spec.toml_file import read_document

        read_document(spec, encoding)  # its faults should not wait for other hosts
    if histogram is not None:
        from jaxstop.report.figures import check_figure_path

        check_figure_path(histogram)
    if scores is not None:
        from jaxstop.io.write import check_table_path

        check_table_path(scores)


def _papers_task() -> _Task:
    """Return the paper's setting for random policies: `SigmoidGrid` on the mail sorter, by rate."""
    from jaxstop.core.objectives import rate
    from jaxstop.policies import SigmoidGrid
    from jaxstop.problems.mail_sorter import MailSorter

    problem, policy = MailSorter(), SigmoidGrid()

    def judge(params: Any) -> dict[str, Any]:
        return {"best_exact": float(problem.exact_rate(policy, params))}

    return _Task(problem, policy, rate, "reward per unit time", judge)


def _task_of(spec: Any, encoding: str | None, seed: int, engine: str) -> _Task:
    """Read the problem, family and objective for random policies from a spec that has one task.

    The best random policy is then tested on new instances, as a sweep's winner is.
    """
    from jaxstop.problems.mail_sorter import MailSorter
    from jaxstop.sweep.fresh_test import on_fresh_instances
    from jaxstop.sweep.spec.sections import read_specs
    from jaxstop.sweep.study import Study

    study = Study(read_specs(spec, encoding), seed, None, engine)
    recipe = study.only_task()
    problem, objective = recipe.problem(recipe.data.splits[0]), recipe.objective()
    policy = recipe.policy(problem)

    def judge(params: Any) -> dict[str, Any]:
        exact = None
        if type(problem) is MailSorter:
            exact = float(objective(problem.exact_means(policy, params)))
        test = on_fresh_instances(study, recipe, _flat(params)[None], hard=False).figures()
        return {"best_exact": exact, "test": test}

    return _Task(
        problem, policy, objective, f"the objective {recipe.objective_name!r}", judge, study
    )


def _save(task: _Task, params: Any, path: Path, seed: int, engine: str) -> dict[str, Any]:
    """Save the winner as a sweep's is saved, and return its test as it is deployed."""
    from jaxstop.sweep.winner import save_tested

    study = task.study or _task_of({}, None, seed, engine).study
    recipe = study.only_task().varied({"score.hard": True})
    return save_tested(study, recipe, _flat(params), path)[0]["test"]


def _flat(params: Any) -> Any:
    """Flatten parameters, as a study stores them."""
    import numpy as np
    from jax.flatten_util import ravel_pytree

    return np.asarray(ravel_pytree(params)[0])


def _save_histogram(path: Path, result: Any, found: dict[str, Any], score: str, title: str) -> None:
    """Save a histogram of random policies' scores, marking the mean, the best and its true score.

    If the best one's exact score is unknown, its score on new instances is marked instead.
    """
    from jaxstop.report.figures import save_figure
    from jaxstop.report.histogram import score_histogram

    marks = {"mean": result.mean, "winner's true score": found["best_exact"], "max": result.max}
    if found["best_exact"] is None:
        marks["winner on new instances"] = found["test"]["objective"]
    marks = {name: value for name, value in marks.items() if value is not None}
    save_figure(score_histogram(result.histogram, result.bin_width, marks, score, title), path)


def _print_scores(found: dict[str, Any], *, beside_paper: bool) -> None:
    """Print a summary of random policies' scores, and the best one's score without its luck."""
    from jaxstop.report.numbers import figure

    rows = [["this run", *(figure(found[name]) for name in _PAPER)]]
    rows += [["paper (1,000,000 × 100)", *(f"{x:.2f}" for x in _PAPER.values())]] * beside_paper
    print_table(["", *_PAPER], rows)
    if found["best_exact"] is None:
        value, low, high = (figure(found["test"][key]) for key in ("objective", "low", "high"))
        verdict = f"On new instances the winner scores {value} (95%: {low} to {high})"
    else:
        verdict = f"The winner's true score is {figure(found['best_exact'])}"
    print(f"\nThe largest of noisy scores holds luck, so the leaders were raced. {verdict}.")
    if "out" in found:
        score = figure(found["deployed"]["objective"])
        print(f"It is saved as {found['out']}. As deployed, with no randomness, it scores {score}.")
