"""Import an OpenCV that can run cascades, and build its classifiers.

The package gets `cv2` through here, so it loads only when needed, and a broken install gives
advice.
"""

from pathlib import Path
from typing import Any

from jaxstop.errors import InputError

# The variants share one folder, so removing any of them empties it for the rest.
_FIX = (
    "Uninstall other OpenCV packages, then run: "
    "pip install --force-reinstall --no-deps 'opencv-python-headless>=4.11,<5'"
)


def opencv() -> Any:
    """Import and return `cv2`, or raise an `InputError` if it fails to load or has no cascades."""
    try:
        import cv2
    except ImportError as error:
        raise InputError(f"OpenCV does not load ({error}). {_FIX}") from error
    if not hasattr(cv2, "CascadeClassifier"):
        version = getattr(cv2, "__version__", "here")
        raise InputError(f"OpenCV {version} was built without cascades. {_FIX}")
    return cv2


def bundled_cascades() -> dict[str, Path]:
    """Return the paths of the cascades that come with OpenCV, by file name."""
    folder = getattr(getattr(opencv(), "data", None), "haarcascades", None)
    return {path.name: path for path in sorted(Path(folder).glob("*.xml"))} if folder else {}


def classifier_of(xml: str) -> Any:
    """Build an OpenCV `CascadeClassifier` from XML text.

    It holds scratch space, so no two threads may share one.
    """
    cv2 = opencv()
    storage = cv2.FileStorage(xml, cv2.FILE_STORAGE_READ | cv2.FILE_STORAGE_MEMORY)
    classifier = cv2.CascadeClassifier()
    classifier.read(storage.getFirstTopLevelNode())
    return classifier
