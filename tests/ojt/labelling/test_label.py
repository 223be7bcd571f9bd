import csv
import io
import os
import re
import select
import shutil
import signal
import subprocess
import sys
from pathlib import Path

import numpy as np
import pandas as pd
import pytest


@pytest.fixture
def flowers(tmp_path):
    """Three classes, sorted. Two differ by a tiny number, and the third by a word."""
    random, kind = np.random.default_rng(0), np.repeat([0, 1, 2], 100)
    frame = pd.DataFrame(
        {
            "id": random.permutation(300),
            "width": ((kind == 1) / 1000 + random.normal(0, 1e-4, 300)).round(6),
            "mass": random.normal(-5e4, 1e4, 300).round(1),
            "colour": np.where(kind == 2, "red", random.choice(["blue", "Blue "], 300)),
            "note": [f"seen by walker {n}" for n in range(300)],
            "kind": np.array(["iris", "rose", "tulip"])[kind],
        }
    )
    frame.to_csv(tmp_path / "flowers.csv", index=False)
    return frame


@pytest.fixture
def label(cli, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)

    def run(*flags, typed="", table="flowers.csv", budget=6):
        monkeypatch.setattr(sys, "stdin", io.StringIO(typed))
        return cli("label", table, "--budget", budget, "--out", "out.csv", *flags)

    return run


def output():
    with open("out.csv", newline="", encoding="utf-8") as file:
        return list(csv.DictReader(file))


def asked():
    return {n: row["label"] for n, row in enumerate(output(), start=2) if row["source"] == "asked"}


def shown(result):
    return list(map(int, re.findall(r"Question \d+ of \d+: row (\d+)", result.err)))


def test_a_trial_finds_three_classes_in_mixed_columns(flowers, label):
    before = Path("flowers.csv").read_bytes()
    result = label("--answers", "Kind", "--json", budget=15)
    out = pd.read_csv("out.csv")
    predicted = out[out.source == "predicted"]
    assert (result.json["asked"], len(predicted)) == (15, 285)
    assert result.json["accuracy"] == (predicted.label == predicted.kind).mean() > 0.95
    assert predicted.uncertainty.between(0, 2 / 3).all()
    assert (out.mass == flowers.mass).all()
    assert "'id', 'note'" in result.err
    assert Path("flowers.csv").read_bytes() == before
    assert not Path("out.csv.answers.jsonl").exists()


SAVES = {
    "semicolons": lambda f: f.to_csv("t", index=False, sep=";", decimal=",", encoding="utf-16"),
    "index": lambda f: f.to_csv("t", sep="\t"),
    "title": lambda f: Path("t").write_text("Survey, 2024,,,,\n\n" + f.to_csv(index=False)),
    "wide title": lambda f: Path("t").write_text(
        "By,Jo,on,the,first,day\n" + f.to_csv(index=False)
    ),
    "parquet": lambda f: f.to_parquet("t"),
    "json": lambda f: f.to_json("t", orient="records", lines=True),
}


@pytest.mark.parametrize("save", SAVES)
def test_a_table_as_people_save_it_reads_like_a_clean_one(flowers, label, save):
    def added(table):
        assert label("--answers", "kind", table=table).code == 0
        return [(row["label"], row["source"], row["uncertainty"]) for row in output()]

    SAVES[save](flowers)
    assert added("t") == added("flowers.csv")


def test_skip_undo_fix_quit_and_resume(flowers, label):
    first = label(typed="Iris\n/skip\n\nrsoe\n/undo\nrose\n/fix 999 x\niris \n/quit\nunread\n")
    one, skipped, two, _, again, three, _ = shown(first)
    assert again == two
    assert "has no row 999" in first.err
    assert asked() == {one: "Iris", two: "rose", three: "Iris"}

    second = label("--json", "--fix", f"{two}=tulip", typed=f"/fix {one} rose\na\nb\nc\nunread\n")
    assert {one, two, three, skipped}.isdisjoint(shown(second))
    assert [asked()[row] for row in (one, two, three)] == ["rose", "tulip", "Iris"]
    assert [second.json[key] for key in ("asked", "skipped", "finished")] == [6, 1, True]


def test_answers_follow_their_rows_and_are_never_given_to_others(flowers, label):
    label(typed="a\nb\nc")
    before = {row["id"]: row["label"] for row in output() if row["source"] == "asked"}
    flowers.sort_values("mass").assign(extra=1).to_csv("flowers.csv", index=False)
    with open("out.csv.answers.jsonl", "a") as file:
        file.write('{"row": 4, "lab')
    assert label().code == 0
    assert {row["id"]: row["label"] for row in output() if row["source"] == "asked"} == before
    assert len(before) == 3

    flowers.assign(mass=flowers.mass + 1).to_csv("flowers.csv", index=False)
    assert "answers about other rows" in label().err


def test_undoing_a_correction_restores_the_answer_and_a_trial_cannot_replace_it(flowers, label):
    row = shown(label(typed="cat\n"))[0]
    label(typed=f"/fix {row} dog\n/undo\ncaf\udce9\n")
    assert asked() == {row: "cat"}
    assert "belongs to typed answers" in label("--answers", "kind").err
    label(typed="/undo\n")
    assert {each["label"] for each in output()} == {""}


def test_rows_that_are_alike_share_their_facts_and_keep_their_own_answers(label):
    Path("t.csv").write_text("c,flag\na,true\na,true\nb,false\nb,false\n")
    label("--fix=2=A", "--fix=3=B", table="t.csv", typed="/fix 5 C\n/skip\n")
    assert [row["label"] for row in output()] == ["A", "B", "C", "C"]
    Path("t.csv").write_text("c,flag\nb,FALSE\nb,FALSE\na,TRUE\na,TRUE\n")
    label(table="t.csv")
    assert sorted(asked().values()) == ["A", "B", "C"]


def test_a_rare_kind_of_row_is_found_among_many_copies(label):
    Path("t.csv").write_text("p,kind\n" + "a,x\nb,y\n" * 25_000 + "c,z\n")
    assert label("--answers=kind", "--json", table="t.csv").json["classes"] == ["x", "y", "z"]


def test_nothing_of_the_table_is_left_out_of_the_output(label):
    Path("other.csv").write_text("z\n1\n3\n")
    label(table="other.csv")
    Path("t.csv").write_text("word,size,\nhi,8,check\nho,0,seen\n")
    label(table="t.csv", typed="a\n")
    assert [row["Unnamed: 2"] for row in output()] == ["check", "seen"]
    os.remove("out.csv.answers.jsonl")
    Path("t.jsonl").write_text('{"x": 1, "t": [1, {"é": 2}]}\n{"x": 2, "t": []}\n', "utf-8")
    label(table="t.jsonl", typed="a\n")
    assert [row["t"] for row in output()] == ['[1, {"é": 2}]', "[]"]


@pytest.mark.parametrize("version", [1, 2])
def test_answers_of_each_version_open(label, version):
    Path("t.csv").write_text("x,word\n1.50,a\n2,b\n7,b\n")
    shutil.copy(Path(__file__).parent / f"answers-v{version}.jsonl", "out.csv.answers.jsonl")
    assert label("--json", table="t.csv").json["skipped"] == 1
    assert asked() == {2: "low", 4: "high"}


def test_text_stays_text_in_the_terminal_and_in_a_spreadsheet(label):
    Path("t.csv").write_text("=x,label\n-1.5,=1+1\n2,@cmd\x1b[2J\n")
    result = label(table="t.csv", typed="+SUM(A1)\n+SUM(A1)\n")
    assert "\x1b" not in result.err
    assert [(row["'=x"], row["label"][:3], row["jaxstop_label"]) for row in output()] == [
        ("-1.5", "'=1", "'+SUM(A1)"),
        ("2", "'@c", "'+SUM(A1)"),
    ]


@pytest.mark.parametrize(
    ("text", "flags", "message"),
    [
        ("", [], "is empty"),
        ("a,b\n", [], "nothing follows the header"),
        ("5.1,red,x\n4.9,blue,y\n", [], "Add a row of names"),
        ("a,b\n1,x\n2,y\n", ["--out", "o.csv.answers.jsonl"], "named as typed answers are"),
        ("5.1,3.5,x\n4.9,3.0,y\n", [], "Add a row of names"),
        ("a,b\n1,2\n3\n4,5\n", [], "row 3: it has 1 cell"),
        ("a,b\n1,x\n1,x\n", [], "no column of numbers or of categories that varies"),
        ("a\n" + "".join(f"{n}\n" for n in range(20)) + "1O\n", [], "row 22: a is '1O'"),
        ("size,b\n1,x\n2,y\n", ["--answers", "sise"], "there is 'size'"),
        ("a,b\n1,\n2,\n", ["--answers", "b"], "is empty"),
        ("a,b\n1,x\n2,y\n", ["--fix", "x"], "is no correction"),
        ("a,b\n1,x\n2,y\n", ["--out", "t.csv"], "is also an input"),
    ],
)
def test_bad_input_is_named_and_writes_nothing(label, text, flags, message):
    Path("t.csv").write_text(text)
    result = label(*flags, table="t.csv")
    assert (result.code, os.listdir()) == (2, ["t.csv"])
    assert message in result.err


@pytest.mark.skipif(sys.platform == "win32", reason="it needs a pseudo-terminal")
@pytest.mark.parametrize("ending", ["SIGKILL", "SIGINT"])
def test_no_answer_typed_in_a_terminal_is_lost(flowers, label, ending):
    def sit(answers):
        ours, theirs = os.openpty()
        command = [sys.executable, "-m", "jaxstop", "label", "flowers.csv", "--out", "out.csv"]
        process = subprocess.Popen(
            [*command, "--budget=10"], stdin=theirs, stdout=theirs, stderr=theirs
        )
        typed = {}
        while len(typed) < 5 or answers == "first":
            screen = b""
            while not screen.endswith(b"label> "):
                assert select.select([ours], [], [], 120)[0], screen
                screen += os.read(ours, 4096)
            if len(typed) == 5:
                assert "another process" in label().err
                process.send_signal(getattr(signal, ending))
                break
            row = int(re.findall(rb": row (\d+)", screen)[-1])
            typed[row] = f"{answers} {flowers.kind[row - 2]}"
            os.write(ours, typed[row].encode() + b"\n")
        process.wait(120)
        os.close(ours)
        os.close(theirs)
        return typed

    signal.signal(signal.SIGINT, signal.default_int_handler)  # a background job would ignore it
    first = sit("first")
    assert (ending == "SIGKILL" and not Path("out.csv").exists()) or asked() == first
    everything = first | sit("second")
    assert len(everything) == 10
    assert asked() == everything


def write_rows(labels, encoding="utf-8"):
    rows = [f"{index % len(labels)}.{index},{labels[index % len(labels)]}" for index in range(40)]
    Path("t.csv").write_text("\n".join(["x,y", *rows]), encoding)


def test_an_encoding_is_named_and_can_be_overruled(label):
    write_rows(["Москва", "Казань"], "cp1251")
    assert "--encoding" in label("--answers", "y", table="t.csv").err
    os.remove("out.csv")
    label("--answers", "y", "--encoding", "cp1251", table="t.csv")
    assert {row["label"] for row in output()} == {"Москва", "Казань"}


def test_signs_are_classes_and_na_is_not(label):
    write_rows(["+1", "-1", "NA"])
    assert "NA is taken as no answer" in label("--answers", "y", table="t.csv").err
    assert {row["label"] for row in output()} == {"+1", "-1"}


def test_a_slip_of_the_finger_is_questioned(flowers, label):
    result = label(typed="versicolor\nsetosa\nversicolr\nclass 1\nclass 2\n", budget=5)
    assert re.findall(r"Did you mean (\w+)", result.err) == ["versicolor"]


def test_an_edited_output_is_not_overwritten(flowers, label):
    assert label(typed="a\nb\n").code == label(typed="a\n").code == 0
    Path("out.csv").write_text(edited := Path("out.csv").read_text().replace('"a"', '"c"', 1))
    refused = label(typed="b\n")
    assert (refused.code, shown(refused), Path("out.csv").read_text()) == (2, [], edited)
    assert "--fix" in refused.err
    os.rename("out.csv", "edited.csv")
    label(typed="b\n")
    assert list(asked().values()).count("b") == 2


def test_spellings_that_look_alike_are_one_class_and_one_category(flowers, label):
    flowers["kind"] = flowers.kind.replace("rose", "thé rose")
    flowers["colour"] = flowers.colour.replace("red", "dark red")
    flowers.to_csv("flowers.csv", index=False)
    clean = label("--answers=kind", "--json", budget=15).json, [x["uncertainty"] for x in output()]
    flowers.loc[100:140, "kind"] = "the\u0301\xa0rose"
    flowers.loc[:20, "kind"], flowers.loc[21:40, "kind"] = "iris.", "ｉｒｉｓ"
    flowers.loc[200:240, "colour"] = "dark\xa0red"
    flowers.to_csv("flowers.csv", index=False)
    found = label("--answers=kind", "--json", budget=15).json, [x["uncertainty"] for x in output()]
    assert found == clean
