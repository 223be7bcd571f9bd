"""Putting a benchmark's table and plot into the manual."""

from pathlib import Path

from matplotlib.figure import Figure

DOCS = Path(__file__).parent.parent.parent / "docs"


def publish(name: str, text: str, figure: Figure) -> None:
    """Replace what stands between the page's two comments of this name."""
    print(text)
    figure.savefig(DOCS / "figures" / f"{name}.png", dpi=110)
    page, mark = DOCS / "benchmarks.md", f"<!-- {name} -->\n"
    before, _, after = page.read_text(encoding="utf-8").split(mark)
    page.write_text(f"{before}{mark}{text}\n{mark}{after}", encoding="utf-8")
