"""Pruned cascades beside the stock ones, on held-out photographs of the CMU+MIT test set."""

import argparse
import csv
import time
from pathlib import Path
from tempfile import TemporaryDirectory

import cv2
import numpy as np

import jaxstop
from jaxstop.opencv.cascade.opencv import bundled_cascades
from jaxstop.opencv.cascade.scan import matched

CASCADES = ["haarcascade_frontalface_alt.xml", "haarcascade_frontalface_default.xml"]
LBP = Path("/usr/share/opencv4/lbpcascades/lbpcascade_frontalface.xml")  # Debian's opencv-data
ON_A_FACE = 0.3  # overlap. The labelled boxes are narrower than a cascade's.


def faces_by_photo(path: Path) -> dict[str, list[list[int]]]:
    faces: dict[str, list[list[int]]] = {}
    for name, *edges in list(csv.reader(path.read_text().splitlines()))[1:]:
        left, top, right, bottom = map(int, edges)
        faces.setdefault(name, []).append([left, top, right - left, bottom - top])
    return faces


def found(xml: Path, data: Path, names: list[str | int]) -> np.ndarray:
    """The faces that there are, those that are found, and the false alarms."""
    faces, classifier = faces_by_photo(data / "photo_faces.csv"), cv2.CascadeClassifier(str(xml))
    counts = np.zeros(3)
    for name in map(str, names):
        photo = np.asarray(cv2.imread(str(data / "photos" / name), cv2.IMREAD_GRAYSCALE))
        boxes = np.array(classifier.detectMultiScale(photo, 1.1, 3)).reshape(-1, 4)
        seen, true = matched(np.reshape(faces.get(name, []), (-1, 4)), boxes, ON_A_FACE)
        counts += len(seen), seen.sum(), (~true).sum()
    return counts


def trial(xml: Path, data: Path, keep: float, seed: int) -> list[float]:
    with TemporaryDirectory() as folder:
        out, start = Path(folder, "pruned.xml"), time.perf_counter()
        result = jaxstop.prune(
            jaxstop.load_cascade(xml), data / "photos", out, keep=keep, seed=seed
        )
        seconds = time.perf_counter() - start
        stock, pruned = (found(each, data, result.held_out) for each in (xml, out))
    print(f"{xml.name}, seed {seed}, {seconds:.0f} s. {result.in_words()}", flush=True)
    covers = result.kept.high >= keep
    return [result.speed_up.value, *result.boxes.values(), covers, *stock, *pruned[1:], seconds]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data", type=Path, required=True, help="Has photos/, photo_faces.csv.")
    parser.add_argument("--xml", type=Path, nargs="+")
    parser.add_argument("--keep", type=float, default=0.97)
    parser.add_argument("--seeds", type=int, default=5)
    options = parser.parse_args()
    rows = []
    for xml in options.xml or [*(bundled_cascades()[name] for name in CASCADES), LBP]:
        runs = np.array([trial(xml, options.data, options.keep, x) for x in range(options.seeds)])
        speed, kept, lost, new, covers, faces, *detected, seconds = runs.mean(axis=0)
        (stock, stock_false, pruned, pruned_false), boxes = detected, kept + lost
        rows.append(
            f"| `{xml.stem}` | {speed:.2f}× ({runs[:, 0].min():.2f}–{runs[:, 0].max():.2f}) "
            f"| {kept / boxes:.1%} | {covers * len(runs):.0f} of {len(runs)} | {new / boxes:.1%} "
            f"| {stock / faces:.1%} → {pruned / faces:.1%} "
            f"| {stock_false:.1f} → {pruned_false:.1f} | {seconds:.0f} s |"
        )
    print(
        "\n| cascade | speed-up (range) | boxes kept | interval reaches the promise | new boxes "
        "| true faces found | false alarms | time to prune |\n|---|--:|--:|--:|--:|--:|--:|--:|",
        *rows,
        sep="\n",
    )


if __name__ == "__main__":
    main()
