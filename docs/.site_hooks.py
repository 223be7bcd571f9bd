"""What MkDocs does to the pages before it builds the site."""

import re
from typing import Any


def on_page_markdown(markdown: str, **_: Any) -> str:
    """Write a link to a source file as its path, since the site holds only the manual."""
    return re.sub(r"\[([^]]+)\]\(\.\./([^)]+)\)", r"\1 (`\2`)", markdown)
