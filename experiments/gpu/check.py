"""Check a GPU's results and time it. With no GPU, rehearse that on the CPU at small sizes."""

import argparse
import os
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from pathlib import Path

os.environ.setdefault("XLA_PYTHON_CLIENT_PREALLOCATE", "false")  # two processes share the card
os.environ.setdefault("JAXSTOP_EMULATE_GPU", "1")  # which a machine with a card ignores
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
    on_cpu = os.environ | {"JAX_PLATFORMS": "cpu", "JAXSTOP_EMULATE_GPU": ""}
    with subprocess.Popen([sys.executable, __file__, "--reference", reference], env=on_cpu):
        by_engine = {engine: agreement.results(folder, engine) for engine in timings.ENGINES}
    expected = np.load(reference / "results.npz")
    for engine, found in by_engine.items():
        for name, values in found.items():
            gap = agreement.gap(values, expected[name])
            yield f"{engine}: {name}", f"{gap:.1g} from the CPU's", gap <= agreement.TOLERANCE

        killed, whole = folder / f"killed-{engine}", folder / f"whole-{engine}"
        subprocess.run([sys.executable, __file__, "--die-half-way", killed, engine], check=True)
        (share, resumed), (_, tables) = (agreement.sweep(out, engine) for out in (killed, whole))
        outcome = "identical" if resumed == tables else "different"
        yield f"{engine}: a sweep killed and resumed", outcome, resumed == tables and share > 0.5


def report(folder: Path, shrink: int) -> Iterator[str]:
    yield "| work | fused, s | XLA, s | speed-up | `limit.cu`, s | goal | first calls, s |"
    yield "|---|--:|--:|--:|--:|---|--:|"
    for work, fused, xla, goal, limit_s in timings.races(folder, shrink):
        times = f"{fused.warm_s:.3g} | {xla.warm_s:.3g} | {xla.warm_s / fused.warm_s:.2g}×"
        firsts = f"{fused.first_s:.2g}, {xla.first_s:.2g}"
        yield f"| {work} | {times} | {limit_s or ''} | {goal} | {firsts} |"
    yield "\n| check | result | |\n|---|---|---|"
    for name, outcome, passed in checks(folder):
        yield f"| {name} | {outcome} | {'passed' if passed else 'FAILED'} |"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--out", type=Path, help="a file for the tables, besides the manual")
    parser.add_argument("--reference", type=Path, help=argparse.SUPPRESS)
    parser.add_argument("--die-half-way", nargs=2, help=argparse.SUPPRESS)
    args, began = parser.parse_args(), time.monotonic()
    if args.reference:
        np.savez(args.reference / "results.npz", **agreement.results(args.reference, "xla"))
        return

    if args.die_half_way:
        agreement.sweep(Path(args.die_half_way[0]), args.die_half_way[1], die_half_way=True)
        sys.exit("The sweep ended without reporting its progress.")

    has_gpu = jax.default_backend() != "cpu"
    with tempfile.TemporaryDirectory() as folder:
        rehearsal = "" if has_gpu else " There is no GPU, so this is a rehearsal on CPU threads."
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
