"""Convert a cascade from the XML format of OpenCV 1 to the current one.

`load_cascade` calls this. OpenCV does the conversion, after checks that keep it from crashing.
"""

import re
from contextlib import suppress
from pathlib import Path
from tempfile import TemporaryDirectory
from xml.etree.ElementTree import Element

from jaxstop.opencv.cascade.opencv import opencv


def is_old(root: Element) -> bool:
    """Tell whether a cascade's XML is in the format of OpenCV 1."""
    return root.find("*[@type_id='opencv-haar-classifier']") is not None


def converted(root: Element, content: bytes) -> bytes:
    """Convert an old cascade's XML, keeping the opening comments, which hold its licence."""
    # The converter crashes on some of these faults, and reads others as zeros.
    for stage in root.iterfind("*/stages/_"):
        _require(stage, "stage_threshold")
        for node in stage.iterfind("trees/_/_"):
            for tags in ("threshold", "left_val left_node", "right_val right_node"):
                _require(node, tags)
            if not 1 <= len(node.findall("feature/rects/_")) <= 3:
                raise ValueError("a feature must have one to three rectangles")
    cv2 = opencv()
    with TemporaryDirectory() as folder, suppress(cv2.error):
        old, new = Path(folder, "old.xml"), Path(folder, "new.xml")
        old.write_bytes(content)
        if cv2.CascadeClassifier.convert(str(old), str(new)):
            opening = content.partition(b"opencv-haar-classifier")[0]
            declaration, _, body = new.read_bytes().partition(b"\n")
            return b"\n".join([declaration, *re.findall(rb"(?s)<!--.*?-->", opening), body])
    raise ValueError("OpenCV cannot convert it from the old format")


def _require(element: Element, tags: str) -> None:
    """Raise `ValueError` unless one of the space-separated child `tags` holds a number."""
    if not any(re.search(r"\d", element.findtext(tag, "")) for tag in tags.split()):
        raise ValueError(f"<{tags.split()[0]}> is missing")
