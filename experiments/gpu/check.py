"""Check a GPU's results and time it. With no GPU, rehearse that on the CPU at small sizes."""

import argparse
import os
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from contextlib import nullcontext
from pathlib import Path
from unittest.mock import patch

os.environ.setdefault("XLA_PYTHON_CLIENT_PREALLOCATE", "false")  # two processes share the card
os.environ["JAX_COMPILATION_CACHE_DIR"] = ""
sys.path += [str(Path(__file__).parents[1] / "bench"), str(Path(__file__).parents[2])]

import agreement
import jax
import numpy as np
import timings
from timing import machine

PAGE = Path(__file__).parents[2] / "docs" / "gpus.md"
MARK = "<!-- run -->\n"


def checks(folder: Path) -> Iterator[tuple[str, str, bool]]:
    (reference := folder / "cpu").mkdir()
    on_cpu = os.environ | {"JAX_PLATFORMS": "cpu"}
    with subprocess.Popen([sys.executable, __file__, "--reference", reference], env=on_cpu):
        found = agreement.results(folder)
    expected = np.load(reference / "results.npz")
    for name, values in found.items():
        gap = agreement.gap(values, expected[name])
        yield f"{name}, against the CPU's", f"{gap:.1g} apart", gap <= agreement.TOLERANCE

    subprocess.run([sys.executable, __file__, "--die-half-way", folder], check=True)
    (share, resumed), (_, whole) = (agreement.sweep(folder, out) for out in ("killed", "whole"))
    outcome = "identical" if resumed == whole else "different"
    yield "a sweep killed half way, and resumed", outcome, resumed == whole and share > 0.5


def report(folder: Path, shrink: int) -> Iterator[str]:
    yield "| check | result | |\n|---|---|---|"
    for name, outcome, passed in checks(folder):
        yield f"| {name} | {outcome} | {'passed' if passed else 'FAILED'} |"
    yield "\n| work | jaxstop, s | textbook JAX, s | ratio | first call, s | goal on an H100 |"
    yield "|---|--:|--:|--:|--:|---|"
    for each in timings.compare(folder, shrink):
        seconds = f"{each.ours.warm_s:.3g} | {each.theirs.warm_s:.3g} | {each.speed_up:.2g}×"
        yield f"| {each.work} | {seconds} | {each.ours.first_s:.3g} | {each.note} |"
    work, timing = timings.whole_fit(shrink)
    yield f"| {work} | {timing.warm_s:.3g} | | | {timing.first_s:.3g} | |"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--out", type=Path, help="a file for the tables, besides the manual")
    parser.add_argument("--reference", type=Path, help=argparse.SUPPRESS)
    parser.add_argument("--die-half-way", type=Path, help=argparse.SUPPRESS)
    args, began = parser.parse_args(), time.monotonic()
    if args.reference:
        np.savez(args.reference / "results.npz", **agreement.results(args.reference))
        return

    has_gpu = jax.default_backend() != "cpu"
    branches = nullcontext() if has_gpu else patch("jax.default_backend", lambda: "gpu")
    with branches, tempfile.TemporaryDirectory() as folder:
        if args.die_half_way:
            agreement.sweep(args.die_half_way, "killed", die_half_way=True)
            sys.exit("The sweep ended without reporting its progress.")
        rehearsal = "" if has_gpu else " There is no GPU, so this is only a rehearsal of its code."
        print(text := f"{machine()}.{rehearsal}\n")
        for line in report(Path(folder), shrink=1 if has_gpu else 1000):
            print(line, flush=True)
            text += f"\n{line}"
            if args.out:  # at once, so that a later failure loses nothing
                args.out.write_text(f"{text}\n", encoding="utf-8")
    print(f"\nIt took {time.monotonic() - began:.0f} s.")
    if "FAILED" in text:
        sys.exit("A check failed.")
    if has_gpu:
        before, _, after = PAGE.read_text(encoding="utf-8").split(MARK)
        PAGE.write_text(f"{before}{MARK}{text}\n{MARK}{after}", encoding="utf-8")


if __name__ == "__main__":
    main()
