import io
import json
import re
import runpy
import shlex
import shutil
from pathlib import Path

import demo
import pytest
from helpers import billing_server
from matplotlib.image import imsave
from skimage.data import lfw_subset

import jaxstop
from jaxstop import llm, ojt
from tests.scenes import write_scenes

ROOT = Path(__file__).parent.parent
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]


def write_lines(path, objects):
    path.write_text("\n".join(map(json.dumps, objects)))


def blocks(page, language):
    return re.findall(rf"```{language}\n(.*?)```", page.read_text(), re.DOTALL)


@pytest.mark.parametrize("page", [p for p in PAGES if blocks(p, "python")], ids=lambda p: p.name)
def test_the_examples_run(page, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "page.py").write_text("\n".join(blocks(page, "python")))
    write_lines(
        tmp_path / "prompts.jsonl",
        ({"prompt": billing_server.prompt(x), "truth": billing_server.truth(x)} for x in range(60)),
    )
    with billing_server.serving() as server:
        monkeypatch.setenv("OPENAI_BASE_URL", server.url)
        monkeypatch.setenv("OPENAI_API_KEY", billing_server.KEY)
        runpy.run_path(str(tmp_path / "page.py"), run_name="__main__")


@pytest.fixture(scope="module")
def files_of_the_examples(tmp_path_factory):
    folder = tmp_path_factory.mktemp("examples")
    demo.write_votes(folder / "build" / "votes.csv", votes=5)
    for name in ("traces.csv", "newer-traces.csv"):
        shutil.copy(folder / "build" / "votes.csv", folder / name)
    fitted = jaxstop.fit(folder / "traces.csv", price=1e-4, families=["threshold"])
    jaxstop.save_policy(fitted, folder / "policy.json")
    with billing_server.Server() as server:
        request = {"model": "small", "n": 8, "messages": [{"content": billing_server.prompt(0)}]}
        batch = [
            {"custom_id": x, "response": {"body": server.complete(request)}} for x in range(60)
        ]
    write_lines(folder / "batch-output.jsonl", batch)
    write_lines(folder / "answers.jsonl", ({"id": x, "answer": 0} for x in range(60)))
    mail = "".join(f"{x},1,1,0.9,ham\n{x},2,20,0.9,{'ham' if x else 'spam'}\n" for x in range(40))
    (folder / "mail.csv").write_text(f"instance,stage,cost,confidence,answer\n{mail}")
    (folder / "flowers.csv").write_text("width,colour\n1,red\n3,blue\n")
    (folder / "spec.toml").write_text("[optimizer]\nsteps = 5\n")
    (folder / "detector.toml").write_text(blocks(ROOT / "docs" / "detectors.md", "toml")[0])
    write_scenes(folder / "photos", 9)
    (folder / "faces").mkdir()
    for index, image in enumerate(lfw_subset()[:20]):
        imsave(folder / "faces" / f"{index}.png", image, cmap="gray")
    return folder


@pytest.mark.parametrize("page", [p for p in PAGES if blocks(p, "sh")], ids=lambda p: p.name)
def test_the_commands_run(page, files_of_the_examples, cli, monkeypatch):
    """Scripts have tests of their own, so here they need only exist and take their flags."""
    monkeypatch.chdir(files_of_the_examples)
    monkeypatch.setattr("sys.stdin", io.StringIO("rose\niris\n"))
    for line in "".join(blocks(page, "sh")).splitlines():
        program, *arguments = shlex.split(line, comments=True) or [""]
        if program.endswith("jaxstop"):
            quick = {
                "fit": ["--family=threshold"],
                "baseline": ["--policies=1000"],
                "prune": ["--keep=0.6"],
            }
            assert cli(*arguments, *quick.get(arguments[0], [])).code == 0, line
        elif program.endswith("python"):
            source = (ROOT / arguments[0]).read_text()
            assert all(f'"{flag}"' in source for flag in arguments if flag.startswith("--")), line
        elif program == "make":
            assert f"\n{arguments[0]}:" in (ROOT / "Makefile").read_text(), line
        else:
            assert program in ("", "pip", "srun", "optuna"), line


def test_the_documented_policy_file_loads(tmp_path):
    (tmp_path / "p.json").write_text(blocks(ROOT / "docs" / "formats.md", "json")[0])
    assert jaxstop.load_policy(tmp_path / "p.json").features == ("confidence",)


def test_the_documented_spec_has_the_runs_that_it_says(tmp_path):
    (tmp_path / "spec.toml").write_text(blocks(ROOT / "docs" / "sweeps.md", "toml")[0])
    counts = jaxstop.run_sweep(tmp_path / "spec.toml", dry_run=True)
    assert (counts["runs"], counts["compilations"]) == (1200, 2)


def test_the_api_page_lists_every_public_name():
    listed = set(re.findall(r"`(\w+)", (ROOT / "docs" / "api.md").read_text()))
    assert {*jaxstop.__all__, *llm.__all__, *ojt.__all__} - listed == set()


def test_links_lead_to_files():
    links = [(p, link) for p in PAGES for link in re.findall(r"\]\(([^)#]+)", p.read_text())]
    assert [link for page, link in links if not (page.parent / link).exists()] == []


def test_the_tutorials_study_is_the_example_that_is_tested():
    page, examples = ROOT / "docs" / "tutorial-sweep.md", ROOT / "experiments" / "examples"
    assert blocks(page, "toml") == [(examples / "sequential.toml").read_text()]
    files = (examples / name for name in ("sequential.py", "sequential_study.py"))
    assert blocks(page, "py") == [path.read_text().split('"""\n\n', 1)[1] for path in files]
