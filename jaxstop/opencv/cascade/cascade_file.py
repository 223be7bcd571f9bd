"""Read and check a cascade's XML, split it into stages, and write it with changes.

Everything else in `opencv` starts from the `Cascade` that this gives. It builds OpenCV classifiers
for any part of a cascade, so that OpenCV itself computes every feature.
"""

import hashlib
import os
import re
from collections.abc import Iterable, Iterator
from copy import deepcopy
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, NamedTuple
from xml.etree import ElementTree
from xml.etree.ElementTree import Element

import numpy as np
from numpy.typing import NDArray

from jaxstop.errors import InputError
from jaxstop.opencv.cascade.old_format import converted, is_old
from jaxstop.opencv.cascade.opencv import bundled_cascades, classifier_of
from jaxstop.storage.files import PathLike, decode, read_bytes

DEFAULT_CASCADE = "haarcascade_frontalface_alt.xml"
_MOST_BYTES = 100_000_000
_LARGEST_WINDOW = 1000
_CATEGORIES = {"HAAR": 0, "LBP": 256}  # a node has a threshold, or a bit for each category
_ALWAYS = 1e9  # a threshold that no stage's sum comes near
_EPSILON = np.float32(1e-5)  # OpenCV takes this off every threshold, in float32


class Tree(NamedTuple):
    """A weak classifier: a small decision tree, whose leaf is added to its stage's sum."""

    nodes: list[tuple[int, int, int, str]]
    """Left, right, feature and test. A child of −i or 0 is leaf i."""
    leaves: list[str]


@dataclass(frozen=True, eq=False)
class Cascade:
    """A Haar or LBP cascade of OpenCV, read and checked. Get one from `load_cascade`.

    Attributes:
        window: The height and width, in pixels, of the windows that it judges.
        threshold: [stages], each stage's threshold as the XML has it.
    """

    window: tuple[int, int]
    """Height and width."""
    threshold: NDArray[np.float64] = field(repr=False)
    """[stages], as the XML has them."""
    _kind: str
    _stages: list[list[Tree]] = field(repr=False)
    _features: list[str] = field(repr=False)
    _content: bytes = field(repr=False)

    @property
    def cost(self) -> NDArray[np.float64]:
        """[stages]: the number of weak classifiers."""
        return np.array([len(trees) for trees in self._stages], np.float64)

    @property
    def weak_classifiers(self) -> list[Tree]:
        """The weak classifiers of every stage, in order."""
        return [tree for trees in self._stages for tree in trees]

    @cached_property
    def digest(self) -> str:
        """The SHA-256 of its XML, by which responses and detectors name their cascade."""
        return hashlib.sha256(self._content).hexdigest()

    @property
    def greatest_sums(self) -> NDArray[np.float64]:
        """[stages]: an upper bound on any window's sum."""
        return np.array([sum(max(map(float, x.leaves)) for x in trees) for trees in self._stages])

    def classifier(self, least: NDArray[np.float64] | None = None) -> Any:
        """Build OpenCV's classifier, with each stage passing sums from `least` up if given.

        It is what OpenCV would load from this file, or from the result of `xml_passing_from`.
        """
        threshold = self.threshold if least is None else _thresholds_passing_from(least)
        return self._classifier_of(self._stages, threshold)

    def one_stage_classifier(self, stage: int) -> Any:
        """Build an OpenCV classifier of this stage alone, which passes every window."""
        return self.summing_classifier(self._stages[stage])

    def summing_classifier(self, trees: list[Tree]) -> Any:
        """Build an OpenCV classifier of one stage of these `trees`, which passes every window."""
        return self._classifier_of([trees], [-_ALWAYS])

    def unskipping_classifier(self, stages: int | None = None) -> Any:
        """Build an OpenCV classifier of the first `stages`, or all, behind one that passes all.

        A scan skips the window after one that the first stage rejects. With this, it skips none.
        """
        return self._classifier_of(
            [self._stages[0], *self._stages[:stages]], [-_ALWAYS, *self.threshold[:stages]]
        )

    def _classifier_of(self, stages: list[list[Tree]], thresholds: Iterable[float]) -> Any:
        """Build an OpenCV classifier from these stages, with only the features that they use."""
        trees = (tree for stage in stages for tree in stage)
        used = sorted({node[2] for tree in trees for node in tree.nodes})
        renumbered = {feature: index for index, feature in enumerate(used)}

        def classifiers(trees: Iterable[Tree]) -> str:
            return "\n".join(
                "<_><internalNodes>{}</internalNodes><leafValues>{}</leafValues></_>".format(
                    " ".join(f"{a} {b} {renumbered[f]} {test}" for a, b, f, test in tree.nodes),
                    " ".join(tree.leaves),
                )
                for tree in trees
            )

        listed = "".join(
            f"<_><stageThreshold>{threshold:.17e}</stageThreshold>"
            f"<weakClassifiers>{classifiers(stage)}</weakClassifiers></_>"
            for stage, threshold in zip(stages, thresholds, strict=True)
        )
        features = "\n".join(self._features[feature] for feature in used)
        return classifier_of(
            '<?xml version="1.0"?>\n<opencv_storage><cascade>'
            f"<stageType>BOOST</stageType><featureType>{self._kind}</featureType>"
            f"<height>{self.window[0]}</height><width>{self.window[1]}</width>"
            f"<featureParams><maxCatCount>{_CATEGORIES[self._kind]}</maxCatCount></featureParams>"
            f"<stages>{listed}</stages><features>{features}</features></cascade></opencv_storage>\n"
        )

    def with_stages(self, index: int, added: Iterable[tuple[np.ndarray, np.ndarray]]) -> "Cascade":
        """Insert new stages, which pass every window until their thresholds are raised.

        Args:
            index: The position of the first new stage.
            added: For each, some indices into `weak_classifiers`, and a row of new leaf values for
                each of those.

        Returns:
            The longer cascade.
        """
        root = ElementTree.fromstring(self._content)
        stages = root[0].findall("stages")[0]
        stock = stages.findall("_/weakClassifiers/_")

        def new_stage(members: np.ndarray, values: np.ndarray) -> Element:
            stage, trees = deepcopy(stages[0]), [deepcopy(stock[member]) for member in members]
            for tree, row in zip(trees, values, strict=True):
                leaves = row[: len(_numbers(tree, "leafValues"))]
                _set_text(tree, leafValues=" ".join(f"{value:.9e}" for value in leaves))
            stage.findall("weakClassifiers")[0][:] = trees
            _set_text(stage, maxWeakCount=len(trees), stageThreshold=-_ALWAYS)
            return stage

        stages[index:index] = [new_stage(*each) for each in added]
        _set_text(root[0], stageNum=len(stages))
        opening = self._content.rpartition(f"<{root.tag}".encode())[0]  # it holds the licence
        return _parse(root[0], opening + ElementTree.tostring(root, short_empty_elements=False))

    def xml_passing_from(self, least: NDArray[np.float64]) -> bytes:
        """Return the XML, licence and all, with each stage passing sums from `least` up."""
        written = iter(_thresholds_passing_from(least))
        return re.sub(
            rb"(?s)(<!--.*?-->)|<stageThreshold>.*?</stageThreshold>",
            lambda found: found[1] or b"<stageThreshold>%.9e</stageThreshold>" % next(written),
            self._content,
        )


def least_passing(threshold: NDArray[np.floating]) -> NDArray[np.float64]:
    """Return the least sum that passes a cascade stage whose XML has this `threshold`.

    OpenCV subtracts a small epsilon from it, in float32.
    """
    return (threshold.astype(np.float32) - _EPSILON).astype(np.float64)


def _thresholds_passing_from(least: NDArray[np.float64]) -> NDArray[np.float32]:
    """Find the float32 thresholds to write in a cascade's XML, so stages pass sums from `least` up.

    This is the nearest inverse of `least_passing`, which allows for the epsilon that OpenCV
    subtracts.
    """
    near = (np.clip(least, -_ALWAYS, _ALWAYS) + _EPSILON).astype(np.float32)
    options = np.array([near, np.nextafter(near, -np.inf), np.nextafter(near, np.inf)])
    best = np.abs(least_passing(options) - least).argmin(axis=0)
    return options[best, np.arange(len(least))]


def load_cascade(xml: PathLike = DEFAULT_CASCADE, *, encoding: str | None = None) -> Cascade:
    """Read and check a Haar or LBP cascade.

    Args:
        xml: A path, or the file name of one that OpenCV bundles.
        encoding: If it is not the one that the XML declares.

    Returns:
        The cascade.
    """
    bundled = bundled_cascades()
    path = xml if os.path.exists(xml) else bundled.get(os.fspath(xml))
    if path is None:
        others = f", or one of OpenCV's own: {', '.join(bundled)}" if bundled else ""
        raise InputError(f"{xml}: no such file. Give the path of a cascade's XML{others}.")
    content = read_bytes(path, _MOST_BYTES)
    if encoding is not None:
        content = re.sub(
            r"""\s+encoding=["'].*?["']""", "", decode(path, content, encoding), count=1
        ).encode()
    fix = "Give a whole cascade, as opencv_traincascade writes it."
    try:
        root = ElementTree.fromstring(content)
    except (ElementTree.ParseError, LookupError, ValueError) as error:
        raise InputError(f"{xml} is not XML, or is cut short ({error}). {fix}") from None
    kind = root.findtext("*/featureType", "").strip()
    if kind not in _CATEGORIES and not is_old(root):
        its = f": its features are {kind}" if kind else ""
        raise InputError(f"{xml} is not a Haar or LBP cascade{its}. {fix}")
    try:
        if is_old(root):
            content = converted(root, content)
            root = ElementTree.fromstring(content)
        return _parse(root[0], content)
    except (ValueError, ElementTree.ParseError) as error:
        raise InputError(f"{xml} is damaged: {error}. {fix}") from None


def _parse(root: Element, content: bytes) -> Cascade:
    """Build a `Cascade` from its XML element, or raise `ValueError` at any fault.

    Everything is checked here, because OpenCV crashes or hangs on a bad index.
    """
    (height,), (width,) = (map(int, _numbers(root, tag)) for tag in ("height", "width"))
    if not 3 <= min(height, width) <= max(height, width) <= _LARGEST_WINDOW:
        raise ValueError(f"its window is {width} × {height}")
    kind = root.findtext("featureType", "").strip()
    if kind not in _CATEGORIES or _numbers(root, "featureParams/maxCatCount") != [
        str(_CATEGORIES[kind])
    ]:
        raise ValueError(f"<maxCatCount> does not suit features of type {kind}")
    feature = _lbp_feature if kind == "LBP" else _haar_feature
    features = [feature(each, height, width) for each in _items(root, "features")]
    stages = list(_items(root, "stages"))
    return Cascade(
        (height, width),
        np.array([float(_numbers(stage, "stageThreshold")[0]) for stage in stages]),
        kind,
        [[_tree(x, len(features), kind) for x in _items(s, "weakClassifiers")] for s in stages],
        features,
        content,
    )


def _set_text(parent: Element, **values: object) -> None:
    """Set the text of an XML element's children by tag, as in `_set_text(root, stageNum=3)`."""
    for child in parent:
        if child.tag in values:
            child.text = str(values[child.tag])


def _items(parent: Element, tag: str) -> Iterator[Element]:
    """Iterate over the entries of the XML list under `tag`, or raise if it has none."""
    if parent.find(f"{tag}/_") is None:
        raise ValueError(f"<{tag}> is missing or empty")
    return parent.iterfind(f"{tag}/_")


def _numbers(parent: Element, tag: str) -> list[str]:
    """Read the finite numbers under `tag`, as text in a form that OpenCV is sure to read."""
    words = parent.findtext(tag, "").split()
    if not (words and all(abs(float(word)) < 1e38 for word in words)):
        raise ValueError(f"<{tag}> must hold finite numbers")
    return [str(int(w)) if w.lstrip("-").isdecimal() else f"{float(w):.17e}" for w in words]


def _tree(element: Element, features: int, kind: str) -> Tree:
    """Read one weak classifier, and check that each node points to a real child and feature."""
    words, leaves = _numbers(element, "internalNodes"), _numbers(element, "leafValues")
    size = 3 + (_CATEGORIES[kind] // 32 or 1)
    if len(words) != size * (len(leaves) - 1):
        raise ValueError(f"a tree has {len(words) / size:g} nodes and {len(leaves)} leaves")
    nodes = [
        (int(words[i]), int(words[i + 1]), int(words[i + 2]), " ".join(words[i + 3 : i + size]))
        for i in range(0, len(words), size)
    ]
    for index, (left, right, feature, _) in enumerate(nodes):
        leads_on = all(-len(leaves) < c <= 0 or index < c < len(nodes) for c in (left, right))
        if not (leads_on and 0 <= feature < features):
            raise ValueError(f"the node '{left} {right} {feature}' points to nothing")
    return Tree(nodes, leaves)


def _lbp_feature(element: Element, height: int, width: int) -> str:
    """Check that an LBP feature fits the window, and return it as clean XML.

    Its rectangle is the top left cell of a 3 × 3 grid.
    """
    x, y, w, h = map(int, _numbers(element, "rect"))
    if min(x, y, w, h) < 0 or x + 3 * w > width or y + 3 * h > height:
        raise ValueError(f"the rectangle '{x} {y} {w} {h}' does not fit its window")
    return f"<_><rect>{x} {y} {w} {h}</rect></_>"


def _haar_feature(element: Element, height: int, width: int) -> str:
    """Check that a Haar feature's rectangles fit the window, and return it as clean XML."""
    tilted = int(element.findtext("tilted", "0"))
    rects = [_numbers(rect, ".") for rect in _items(element, "rects")]
    for rect in rects:
        x, y, w, h = map(int, rect[:-1])
        left, bottom = (x - h, y + w + h) if tilted else (x, y + h)
        if min(left, y, w, h) < 0 or x + w > width or bottom > height or len(rects) > 3:
            raise ValueError(f"the rectangle '{x} {y} {w} {h}' does not fit its feature or window")
    listed = "".join(f"<_>{' '.join(rect)}</_>" for rect in rects)
    return f"<_><rects>{listed}</rects><tilted>{tilted}</tilted></_>"
