"""A sweep that grows trains only its new runs, and ends as one that began at that size."""

import shutil
from pathlib import Path

import pandas as pd
import pytest

import jaxstop as js
from jaxstop.sweep import growth
from jaxstop.sweep.runs import folder

RATES = {"low": 0.01, "high": 1.0}
CE = {"kind": "cross_entropy", "population": 4, "elites": 2, "steps": 3}


def spec(seeds=2, top=(), **optimizer):
    return {
        "seeds": seeds,
        "optimizer": {"steps": 8, **optimizer},
        "score": {"hard": False},
        **dict(top),
    }


def table(out):
    return pd.read_csv(out / "results.csv")


def scaled(scale=1.0):
    return js.MailSorter(overhead=scale)


GROWTHS = {
    "seeds and a rate": (
        spec(8, learning_rate=[0.1, 0.3]),
        spec(16, learning_rate=[0.1, 0.2, 0.3]),
    ),
    "a default to a grid": (spec(), spec(seeds=[1, 7, 0], learning_rate=[0.3, 0.1], batch=[8, 64])),
    "draws": (spec(top={"samples": 2}, b1=RATES), spec(top={"samples": 3}, b1=RATES)),
    "a kind": (
        spec(b1=[0.5, 0.6]),
        spec(kind=["random_search", "dga"], b1=[0.5, 0.6], population=3),
    ),
    "a variant": (spec(), spec() | {"optimizer": [{"steps": 8}, CE]}),
    "a list that begins anew": (spec(), spec() | {"optimizer": [CE, {"steps": 8}]}),
    "a variant in front": (
        spec() | {"optimizer": [CE]},
        spec() | {"optimizer": [{"steps": 8}, CE]},
    ),
    "a user's setting": (
        spec(top={"problem": {"target": scaled, "scale": 1.0}}),
        spec(top={"problem": {"target": scaled, "scale": [2.0, 1.0]}}),
    ),
}


@pytest.mark.parametrize("name", GROWTHS)
def test_a_grown_sweep_is_one_that_began_so(name, tmp_path):
    small, large = GROWTHS[name]
    first = js.run_sweep(small, grown := tmp_path / "grown")
    second, whole = js.run_sweep(large, grown), js.run_sweep(large, tmp_path / "whole")
    assert (second["resumed"], second["trained"]) == (first["runs"], whole["runs"] - first["runs"])
    pd.testing.assert_frame_equal(table(grown), table(tmp_path / "whole"))
    assert [x.name for x in grown.glob("best/*")] == [x.name for x in tmp_path.glob("whole/best/*")]
    assert (grown / "earlier" / "1" / first["best"][0]["file"]).exists()
    assert js.run_sweep(large, grown)["trained"] == 0


@pytest.mark.parametrize(
    ("changed", "message"),
    [
        (spec(4, learning_rate=[0.1, 0.2]), "optimizer.learning_rate"),
        (spec(seeds=[1, 2], learning_rate=[0.1, 0.3]), "seeds"),
        (spec(4, learning_rate=[0.1, 0.3], steps=9), "optimizer.steps"),
        (spec(4, learning_rate=[0.1, 0.3], b1=0.5), "optimizer.b1"),
        (spec(4, learning_rate=[0.1, 0.3], b1=[0.5, 0.6]), "optimizer.b1"),
    ],
)
def test_a_sweep_that_does_not_contain_the_folders_is_refused(changed, message, tmp_path):
    js.run_sweep(spec(learning_rate=[0.1, 0.3]), tmp_path)
    before = {path: path.read_bytes() for path in tmp_path.rglob("*.*")}
    with pytest.raises(js.InputError, match=f"differs in .*{message}"):
        js.run_sweep(changed, tmp_path)
    assert {path: path.read_bytes() for path in tmp_path.rglob("*.*")} == before


def test_changed_code_cannot_come_in_with_more_seeds(tmp_path):
    js.run_sweep(spec(top={"problem": lambda: scaled(1.0)}), tmp_path)
    with pytest.raises(js.InputError, match="the code that it calls"):
        js.run_sweep(spec(3, top={"problem": lambda: scaled(2.0)}), tmp_path)


def test_a_growth_that_is_killed_leaves_the_smaller_study(tmp_path, monkeypatch):
    def kill(*_):
        raise SystemExit

    js.run_sweep(spec(learning_rate=[0.1, 0.3]), out := tmp_path / "out")
    with monkeypatch.context() as patch, pytest.raises(SystemExit):  # noqa: PT012
        patch.setattr(folder.Description, "write", kill)
        js.run_sweep(spec(3, learning_rate=[0.2, 0.1, 0.3]), out)
    assert growth.batch_files(out, 1)
    other = spec(4, learning_rate=[0.1, 0.3])
    assert js.run_sweep(other, out)["trained"] == 4
    js.run_sweep(other, tmp_path / "whole")
    pd.testing.assert_frame_equal(table(out), table(tmp_path / "whole"))


def test_a_released_folder_grows(tmp_path):
    shutil.copytree(Path(__file__).with_name("own-study-v2"), tmp_path, dirs_exist_ok=True)
    (path := tmp_path / "spec.toml").write_text(path.read_text().replace("seeds = 2", "seeds = 3"))
    assert js.run_sweep(path, tmp_path / "out")["trained"] == 1


def test_a_run_starts_from_a_saved_policy(tmp_path):
    (best,) = js.run_sweep(spec(), tmp_path / "first")["best"]
    start = {
        "policy": {"start": shutil.copy(tmp_path / "first" / best["file"], tmp_path / "p.json")}
    }
    js.run_sweep(again := spec(1, top=start, learning_rate=[0.0, 0.1]), tmp_path / "again")
    still, further = table(tmp_path / "again").objective
    assert still == pytest.approx(best["objective"])
    assert further > still
    js.save_policy(js.load_study(tmp_path / "again").policy(1), tmp_path / "p.json")
    with pytest.raises(js.InputError, match="differs in the policy in"):
        js.run_sweep(again, tmp_path / "again")
    with pytest.raises(js.InputError, match=r"holds the family 'grid' of sizes \(5, 5\)"):
        js.run_sweep({"policy": start["policy"] | {"bins": 3}}, dry_run=True)
    with pytest.raises(js.InputError, match=r"'high': 0\.3"):
        js.run_sweep({"policy": start["policy"] | {"high": [1.0, 0.3]}}, dry_run=True)
    with pytest.raises(js.InputError, match="Copy it out"):
        js.run_sweep({"policy": {"start": tmp_path / "first" / best["file"]}}, tmp_path / "first")
