"""`jaxstop baseline`"""

from pathlib import Path
from typing import Annotated

import typer

from jaxstop.cli.backend import Engine, EngineOption, HostsOption, join_hosts
from jaxstop.cli.console import JsonFlag, SeedOption, print_json, print_table, progress_bar
from jaxstop.cli.stopwatch import stopwatch

_PAPER = {"max": 6.85, "min": 0.34, "mean": 1.60}
_BIN_WIDTH = 0.05
_MOST = 2_000_000_000


def baseline(
    policies: Annotated[int, typer.Option(min=1, max=_MOST, help="How many.")] = 1_000_000,
    episodes: Annotated[int, typer.Option(min=1, max=_MOST, help="Envelopes for each.")] = 100,
    histogram: Annotated[
        Path | None, typer.Option(metavar="FILE", help="Plot the rates to a .png, .svg or .pdf.")
    ] = None,
    hosts: HostsOption = None,
    engine: EngineOption = Engine.auto,
    seed: SeedOption = 0,
    as_json: JsonFlag = False,
) -> None:
    """Run a million random policies on the paper's mail sorter."""
    if histogram is not None:
        from jaxstop.report.figures import check_figure_path

        check_figure_path(histogram)
    speaks = join_hosts(hosts)

    import jax

    from jaxstop.policies import SigmoidGrid
    from jaxstop.problems.mail_sorter import MailSorter
    from jaxstop.sweep.baseline import baseline_and_engine

    # Its shapes seldom change, so even its smallest functions are worth keeping.
    jax.config.update("jax_persistent_cache_min_compile_time_secs", 0)
    problem, policy = MailSorter(), SigmoidGrid()
    with progress_bar("Simulating", quiet=not speaks) as progress, stopwatch() as seconds:
        result, ran = baseline_and_engine(
            problem,
            policy,
            jax.random.key(seed),
            policies=policies,
            episodes=episodes,
            bin_width=_BIN_WIDTH,
            chunk_size=None,
            progress=progress,
            engine=engine.value,
        )
    if not speaks:
        return
    rates = {name: getattr(result, name) for name in _PAPER}
    best_exact = float(problem.exact_rate(policy, result.best))
    title = f"{policies:,} random policies × {episodes:,} envelopes each"

    if histogram is not None:
        from jaxstop.report.figures import save_figure
        from jaxstop.report.histogram import rate_histogram

        marks = {"mean": result.mean, "winner's true rate": best_exact, "max": result.max}
        save_figure(rate_histogram(result.histogram, _BIN_WIDTH, marks, title), histogram)
    if as_json:
        sizes = {"policies": policies, "episodes": episodes}
        print_json({**sizes, **rates, "best_exact": best_exact, "engine": ran, **seconds})
        return
    print(f"{title}: reward per unit time\n")
    print_table(
        ["", *_PAPER],
        [
            ["this run", *(f"{value:.3f}" for value in rates.values())],
            ["paper (1,000,000 × 100)", *(f"{value:.2f}" for value in _PAPER.values())],
        ],
    )
    print(f"\nThe winner's true rate is {best_exact:.3f}: the largest of noisy scores holds luck.")
    processor = "the fused engine" if ran == "fused" else jax.devices()[0].device_kind
    print(
        f"{policies * episodes:,} rollouts took {seconds['run_s']:.2f} s on "
        f"{processor}, after {seconds['compile_s']:.1f} s of compilation."
    )
