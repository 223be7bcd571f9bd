"""Downloading a file once, checked against its hash, for the experiments' data."""

import os
from pathlib import Path

from jaxstop.errors import InputError
from jaxstop.storage.files import PathLike


def download(url: str, sha256: str, folder: PathLike | None = None) -> Path:
    """Fetch a file once, and check it. A copy with another hash is replaced.

    Args:
        url: Where it is.
        sha256: What its hash must be.
        folder: Where to keep it. The default is the user's cache.

    Returns:
        The file's path.
    """
    import pooch
    import requests

    target = Path(pooch.os_cache("jaxstop") if folder is None else folder, os.path.basename(url))
    by_hand = f"get the file another way, and put it at {target}"
    try:
        return Path(pooch.retrieve(url, f"sha256:{sha256}", target.name, target.parent))
    except requests.RequestException as error:
        raise InputError(
            f"Could not download {url} ({type(error).__name__}). Check the network, or {by_hand}."
        ) from error
    except ValueError as error:
        raise InputError(
            f"{url} does not have the SHA-256 {sha256}, and was not kept. Try again, or {by_hand}."
        ) from error
    except OSError as error:
        raise InputError(f"{target} cannot be written: {error}") from error
