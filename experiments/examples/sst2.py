"""The Stanford Sentiment Treebank's sentences, with its annotators' labels (Socher et al.)."""

import argparse
from pathlib import Path

import numpy as np

import jaxstop

_SOURCE = (
    "https://raw.githubusercontent.com/clairett/pytorch-sentiment-classification/"
    "457ffd83de90a9d6d472d8ffc31bbffe40a8b236/data/SST2"
)
_HASHES = {
    "train": "ec192f833a64da08f475488a77b0d0b47db47acd0f458bd18433fc793b569920",
    "dev": "eddea6b39e601dd4e7a672b53cc40fdf6019fa80522f351206c24340ca5d9359",
    "test": "831169c7e2e429d6026e1bdbb542f33b636e3e596caad9602ebc953c205928b7",
}
_NEW = 700


def options(description: str | None) -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=description)
    parser.add_argument("--data", type=Path, help="Holds sst2/. By default it is downloaded.")
    parser.add_argument("--calls", type=Path, default=Path("build"), help="Where calls are saved.")
    parser.add_argument("--seeds", type=int, default=3)
    parsed = parser.parse_args()
    parsed.calls.mkdir(exist_ok=True)
    return parsed


def sentences(data: Path | None, *parts: str) -> tuple[list[str], np.ndarray]:
    """With their labels: 1 is positive."""
    folder = None if data is None else data / "sst2"
    files = (jaxstop.download(f"{_SOURCE}/{x}.tsv", _HASHES[x], folder) for x in parts)
    rows = [line.split("\t") for file in files for line in file.read_text("utf-8").splitlines()]
    return [text for text, _ in rows], np.array([int(label) for _, label in rows])


def split(count: int, seed: int) -> tuple[np.ndarray, np.ndarray]:
    """The sentences to fit on, and the new ones."""
    order = np.random.default_rng(seed).permutation(count)
    return order[_NEW:], order[:_NEW]
