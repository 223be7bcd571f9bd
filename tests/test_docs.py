import re
from pathlib import Path

import pytest

import jaxstop
from jaxstop import ojt

ROOT = Path(__file__).parent.parent
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]


def blocks(page, language):
    return re.findall(rf"```{language}\n(.*?)```", page.read_text(), re.DOTALL)


@pytest.mark.parametrize("page", [p for p in PAGES if blocks(p, "python")], ids=lambda p: p.name)
def test_the_examples_run(page, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    exec("\n".join(blocks(page, "python")), {"__name__": "__main__"})


def test_the_documented_policy_file_loads(tmp_path):
    (tmp_path / "p.json").write_text(blocks(ROOT / "docs" / "formats.md", "json")[0])
    assert jaxstop.load_policy(tmp_path / "p.json").features == ("confidence",)


def test_the_documented_spec_has_the_runs_that_it_says(tmp_path):
    (tmp_path / "spec.toml").write_text(blocks(ROOT / "docs" / "sweeps.md", "toml")[0])
    counts = jaxstop.run_sweep(tmp_path / "spec.toml", dry_run=True)
    assert (counts["runs"], counts["compilations"]) == (1200, 2)


def test_the_api_page_lists_every_public_name():
    listed = set(re.findall(r"`(\w+)", (ROOT / "docs" / "api.md").read_text()))
    assert {*jaxstop.__all__, *ojt.__all__} - listed == set()


def test_links_lead_to_files():
    links = [(p, link) for p in PAGES for link in re.findall(r"\]\(([^)#]+)", p.read_text())]
    assert [link for page, link in links if not (page.parent / link).exists()] == []
