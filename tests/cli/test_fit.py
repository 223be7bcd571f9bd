import json
from html.parser import HTMLParser

import numpy as np
import pandas as pd
import pytest

from tests.oracles import replay_by_hand

QUICK = ("--family", "fixed", "--family", "threshold")
HEADER = "instance,stage,cost,reward,confidence\n"


@pytest.fixture
def table(tmp_path):
    rng, rows = np.random.default_rng(0), []
    for instance in range(200):
        confidence = np.sort(rng.uniform(size=rng.integers(1, 7))).round(2)
        for stage, shown in enumerate(confidence, start=1):
            reward, cell = int(rng.random() < shown), "" if rng.random() < 0.05 else shown
            rows.append(f"q{instance},{stage},{rng.uniform(1, 2):.3f},{reward},{cell}\n")
    (tmp_path / "log.csv").write_text(HEADER + "".join(rng.permutation(rows)))
    return tmp_path / "log.csv"


@pytest.fixture
def out(tmp_path):
    return tmp_path / "policy.json"


@pytest.mark.parametrize(
    "goal",
    [
        ("--price", 0.05, "--family", "mlp"),
        ("--price", 0.05, "--family", "logistic"),
        ("--overhead", 10, "--family", "per-stage"),
        ("--budget", 3, "--family", "threshold"),
    ],
)
@pytest.mark.optimised
def test_evaluate_agrees_with_a_plain_loop(cli, table, out, goal):
    fitted = cli("fit", table, "--out", out, *goal, "--json").json
    assert 1.1 < fitted["held_out"]["stages"] < fitted["all_stages"]["stages"] - 0.1
    expected = replay_by_hand(out, table)
    expected["rate"] = expected["reward"] / (fitted["goal"]["overhead"] + expected["cost"])
    evaluated = cli("evaluate", out, table, "--json").json
    assert {key: evaluated[key] for key in expected} == pytest.approx(expected, rel=1e-12)
    assert evaluated["moved"] is False
    assert f"{expected['reward']:.4f}" in cli("evaluate", out, table).out


def test_the_same_seed_writes_the_same_file(cli, table, out):
    contents = []
    for seed in (1, 1, 2):
        assert (
            "held out"
            in cli("fit", table, "--out", out, "--price", 0.05, "--seed", seed, *QUICK).out
        )
        contents.append(out.read_text())
    assert contents[0] == contents[1] != contents[2]


@pytest.mark.parametrize(
    ("goal", "note"),
    [
        (("--price", 100), "first stage. To think more, try a lower --price"),
        (
            ("--feature", "confidence", "--ignore", "confidence"),
            "first stage. To think more, try --price",
        ),
        (("--max-drop", 0.001), "more groups than these 200"),
    ],
)
def test_a_trivial_policy_is_pointed_out(cli, table, out, goal, note):
    assert note in cli("fit", table, "--out", out, *goal, *QUICK).err


@pytest.mark.optimised
def test_every_saved_form_gives_the_same_policy(cli, table, out):
    def fit(content, *flags):
        table.write_bytes(content if isinstance(content, bytes) else content.encode())
        assert (
            cli("fit", table, "--out", out, "--price", 0.05, "--family", "logistic", *flags).code
            == 0
        )
        return out.read_text()

    clean = pd.read_csv(table).sort_values(["instance", "stage"])
    totals = clean.assign(cost=clean.groupby("instance").cost.cumsum())
    scrambled = clean.instance.map(lambda name: f"é {name[::-1]}")
    other = clean.assign(instance=scrambled, stage=clean.stage - 1, reward=clean.reward == 1)
    expected = fit(clean.to_csv(index=False))
    assert fit(("Log\n\n" + other.to_csv(sep=";", decimal=",")).encode("cp1252")) == expected
    assert fit(clean.to_csv(sep="\t").encode("utf-16")) == expected
    assert fit(clean.to_json(orient="records", lines=True)) == expected
    assert fit(other[::-1].to_parquet()) == expected
    flags = ("--column", "cost=So far", "--cumulative-cost")
    assert fit(totals.rename(columns={"cost": "so far"}).to_csv(), *flags) == expected
    evaluated = cli("evaluate", out, table, *flags, "--json").json
    del evaluated["moved"], evaluated["checks"]
    assert evaluated == pytest.approx(json.loads(expected)["evidence"]["in_sample"])


def test_the_report_is_self_contained_and_keeps_names_as_text(cli, table, out):
    name, report = "<script>alert(1)</script> $x^{$", out.with_name("<b>.html")
    table.write_text(table.read_text().replace("confidence", name))
    result = cli("fit", table, "--out", out, "--budget", 3, "--report", report, *QUICK)
    tags, texts, parser = [], [], HTMLParser()
    parser.handle_starttag = lambda tag, attributes: tags.append((tag, dict(attributes)))
    parser.handle_data = texts.append
    parser.feed(report.read_text())
    text = " ".join(" ".join(texts).split())
    assert {"script", "b"}.isdisjoint(tag for tag, _ in tags)
    links = [found[key] for _, found in tags for key in ("src", "srcset", "href") if key in found]
    assert len(links) >= 4
    assert all(link.startswith("data:") for link in links)
    assert f"Stop when {name!r} is above" in text
    assert f"--budget 3 --report '{report}'" in text
    assert " ".join(result.out.split("Stop when")[0].split()) in text
    assert result.out.startswith("It saves")


def test_a_copy_of_the_label_is_pointed_out_and_can_be_left_out(cli, table, out):
    pd.read_csv(table).assign(graded=lambda rows: rows.reward).to_csv(table)
    arguments = ("fit", table, "--out", out, "--price", 0.05, "--json", *QUICK)
    leaky = cli(*arguments)
    assert "'graded' gives away the reward" in leaky.err
    assert leaky.json["features"] == ["graded"]
    for flag in (("--ignore", "graded"), ("--feature", "confidence")):
        result = cli(*arguments, *flag).json
        assert (result["features"], result["warnings"]) == (["confidence"], [])


@pytest.mark.optimised
@pytest.mark.slow
def test_early_exit_is_certified_to_save_time(cli, data, out):
    table = data / "traces" / "exit_cifar10.csv"
    result = cli("fit", table, "--out", out, "--max-drop", 0.01, "--json").json
    assert result["certified"]
    assert result["held_out"]["cost"] <= 0.85 * 24.908
    assert replay_by_hand(out, table)["reward"] >= 0.8291 - 0.01


@pytest.mark.optimised
@pytest.mark.slow
def test_self_consistency_keeps_its_accuracy_on_a_fraction_of_the_tokens(cli, data, out):
    table = data / "traces" / "sc_math500.csv"
    result = cli("fit", table, "--out", out, "--price", 1e-6, "--json").json
    assert result["held_out"]["reward"] >= 0.93
    assert result["held_out"]["cost"] <= 15_000
    assert result["all_stages"]["cost"] == pytest.approx(96_532.2, abs=0.1)
    evaluated = cli("evaluate", out, table, "--json").json
    del evaluated["rate"], evaluated["moved"], evaluated["checks"]
    assert evaluated == pytest.approx(replay_by_hand(out, table), rel=1e-12)


@pytest.mark.parametrize(
    ("content", "flags", "message"),
    [
        (None, [], "log.csv: No such file"),
        (HEADER + "a,1,1,x,0\n", [], "log.csv, row 2: reward is 'x'"),
        (HEADER + "a,1,0,1,0\nb,1,0,1,0\n", [], "log.csv, row 2: the first stage costs 0"),
        (HEADER + "a,1,1e-320,1,0\nb,1,0,1,0\n", [], "total time of zero"),
        (HEADER, ["--price", 1e308], "--price must be"),
        (HEADER, ["--price", -1], "--price must be"),
        (HEADER, ["--price", "nan"], "--price must be"),
        (HEADER, ["--overhead", "inf"], "--overhead must be"),
        (HEADER, ["--folds", 1], "--folds"),
        (HEADER, ["--price", 1, "--budget", 2], "one goal, not --price and --budget"),
        (HEADER, ["--max-drop", 1], "One point of accuracy is 0.01"),
        (HEADER, ["--max-drop", 0.1, "--confidence", 90], "--confidence must be"),
        (HEADER, ["--max-drop", 0.1, "--reward-range", 1, 0], "--reward-range must be"),
        (HEADER, ["--confidence", 0.9], "belongs to --max-drop"),
        (HEADER, ["--family", "forest"], "among fixed, threshold"),
        (HEADER, ["--column", "reward"], "as in reward=correct"),
        (HEADER, ["--report", "/no/such/folder/r.html"], "does not exist"),
        (HEADER + "a,1,2,1,0\nb,1,3,1,0\n", ["--budget", 2], "least possible is 2.5."),
        (HEADER + "a,1,2,1,0\nb,1,3,5,0\n", ["--max-drop", 0.1], "row 3: the reward is outside"),
    ],
)
def test_bad_input_exits_with_2_and_writes_nothing(cli, tmp_path, out, content, flags, message):
    if content is not None:
        (tmp_path / "log.csv").write_text(content)
    out.write_text("the last policy")
    result = cli("fit", tmp_path / "log.csv", "--out", out, *flags, "--json")
    assert (result.code, result.out, out.read_text()) == (2, "", "the last policy")
    assert message in result.err


def test_the_table_is_never_overwritten(cli, table):
    before = table.read_text()
    assert cli("fit", table, "--out", table).code == 2
    assert table.read_text() == before


def test_evaluate_refuses_what_it_cannot_judge(cli, table, out):
    cli("fit", table, "--out", out, "--price", 0.05, *QUICK)
    assert "not a policy file" in cli("evaluate", table, out).err
    out.write_text(out.read_text().replace('"objective": "price"', '"objective": "rate"'))
    table.write_text(HEADER + "a,1,0,1,0\n")
    assert "row 2: the total time is zero" in cli("evaluate", out, table).err
    table.write_text("instance,stage,cost,reward\na,1,1,1\n")
    assert "no column is named confidence" in cli("evaluate", out, table).err
