import bz2
import gzip
import io
import json
import lzma
import zipfile
from concurrent.futures import ThreadPoolExecutor

import jax.numpy as jnp
import numpy as np
import openpyxl
import pandas as pd
import pyarrow as pa
import pytest
from hypothesis import given
from hypothesis import strategies as st
from pyarrow import csv, parquet

import jaxstop as js

CLEAN = """\
instance,group,stage,cost,reward,qualité
a,g,1,1250.5,0,0.25
a,g,2,2,1,-0.5
b,g,1,3,1,0.125
c,h,1,4,0,1e-3
c,h,2,5,0,7
c,h,3,6,1,8
"""
HEADER, *ROWS = CLEAN.splitlines()
TABLE = csv.read_csv(io.BytesIO(CLEAN.encode()))
CELLS = [TABLE.column_names, *(list(row.values()) for row in TABLE.to_pylist())]
JSON_LINES = "".join(json.dumps(row) + "\n" for row in TABLE.to_pylist())


def parquet_bytes(table):
    parquet.write_table(table, content := io.BytesIO())
    return content.getvalue()


def zipped(members):
    with zipfile.ZipFile(content := io.BytesIO(), "w", zipfile.ZIP_DEFLATED) as archive:
        for name, text in members.items():
            archive.writestr(name, text)
    return content.getvalue()


def workbook(**sheets):
    book = openpyxl.Workbook(write_only=True)
    for title, rows in sheets.items():
        sheet = book.create_sheet(title)
        for row in rows:
            sheet.append(row)
    book.save(content := io.BytesIO())
    return content.getvalue()


def arrow_bytes(table):
    with pa.ipc.new_file(content := io.BytesIO(), table.schema) as writer:
        writer.write(table)
    return content.getvalue()


def stream_bytes(table, compression=None):
    options = pa.ipc.IpcWriteOptions(compression=compression)
    with pa.ipc.new_stream(content := io.BytesIO(), table.schema, options=options) as writer:
        writer.write_table(table, max_chunksize=2)
    return content.getvalue()


def save_dataset(folder, *shards):
    """As Hugging Face's `save_to_disk` lays one out."""
    folder.mkdir(exist_ok=True)
    names = [f"data-{n:05}-of-{len(shards):05}.arrow" for n in range(len(shards))]
    for name, shard in zip(names, shards, strict=True):
        (folder / name).write_bytes(stream_bytes(shard))
    (folder / "state.json").write_text(
        json.dumps({"_data_files": [{"filename": x} for x in names]})
    )
    (folder / "dataset_info.json").write_text("{}")
    return folder


def lines(*parts):
    return "\n".join(parts) + "\n"


@pytest.fixture
def read(tmp_path):
    def read(content, **options):
        if not isinstance(content, str | bytes):
            return js.read_traces(content, **options)
        path = tmp_path / "log.csv"
        path.write_bytes(content if isinstance(content, bytes) else content.encode())
        return js.read_traces(path, **options)

    return read


SAVED_FORMS = {
    "clean": CLEAN,
    "no final newline": CLEAN.rstrip(),
    "windows": CLEAN.replace("\n", "\r\n").encode("cp1252"),
    "old mac": CLEAN.replace("\n", "\r"),
    "byte-order mark": CLEAN.encode("utf-8-sig"),
    "utf-16": CLEAN.replace(",", "\t").encode("utf-16"),
    "utf-16 without a mark": CLEAN.encode("utf-16-le"),
    "decimal commas": CLEAN.replace(",", ";").replace(".", ","),
    "thousands": CLEAN.replace("1250.5", '"1,250.5"'),
    "german": CLEAN.replace(",", ";").replace(".", ",").replace("1250", "1.250"),
    "spaces": CLEAN.replace(",", " , "),
    "quotes": lines(*('"' + row.replace(",", '", "') + '"' for row in [HEADER, *ROWS])),
    "header case": CLEAN.replace("instance", "Instance").replace("cost", "COST"),
    "title": lines("Cost by stage, June", "", HEADER, *ROWS),
    "empty rows": lines(HEADER, "", *ROWS[:2], ",,,,,", "  ", *ROWS[2:], ""),
    "trailing delimiters": CLEAN.replace("\n", ",,\n"),
    "pandas index": lines(f",{HEADER}", *(f"{i},{row}" for i, row in enumerate(ROWS))),
    "index read back": lines(f"Unnamed: 0,{HEADER}", *(f"{i},{r}" for i, r in enumerate(ROWS))),
    "ids that look alike": CLEAN.replace("a,g", "a,é 1")
    .replace("b,g", "b,e\u0301\xa01")
    .replace(",h,", ",é 2,"),
    "ids as floats": CLEAN.replace("a,g", "a,1").replace("b,g", "b,1.0"),
    "reversed": lines(HEADER, *ROWS[::-1]),
    "text column": lines(f"{HEADER},note", *(f'{row},"one,\ntwo"' for row in ROWS)),
    "long text": lines(f"{HEADER},note", *(f"{row},{'x' * 200_000}" for row in ROWS)),
    "true and false": CLEAN.replace("1250.5,0", "1250.5,FALSE").replace("6,1", "6,true"),
    "reset index": TABLE.to_pandas().reset_index().to_csv(index=False),
    "json lines": JSON_LINES,
    "json lines of mixed types": JSON_LINES.replace('"reward": 1', '"Reward": true', 1).replace(
        '"cost": 3.0', '"cost": "3", "note": ["x"], "cut": "\\ud83d"'
    ),
    "json lines from windows": ("\r\n" + JSON_LINES.replace("\n", "\r\n\r\n")).encode("utf-16"),
    "parquet": parquet_bytes(TABLE),
    "parquet from pandas": TABLE.to_pandas()[::-1]
    .astype({"qualité": "float32", "reward": bool, "group": "category"})
    .to_parquet(index=True),
    "arrow": pa.concat_tables([TABLE[:2], TABLE[2:]]),
    "dataframe": TABLE.to_pandas()
    .assign(note=[1, "a", None, [], "b", {}])
    .sample(frac=1, random_state=0),
    "dataframe with an index": TABLE.to_pandas().set_index(["instance", "stage"]),
    "dataframe with an empty row": pd.read_csv(io.StringIO(CLEAN + ",,,,,\n")),
    "durations": TABLE.to_pandas().assign(cost=lambda t: pd.to_timedelta(t.cost, unit="s")),
    "categories of views": TABLE.set_column(
        1,
        "group",
        pa.DictionaryArray.from_arrays([0, 0, 0, 1, 1, 1], pa.array(["g", "h"], pa.string_view())),
    ),
    "gzip": gzip.compress(CLEAN.encode("cp1252")),
    "gzip, appended to": b"".join(gzip.compress(f"{x}\n".encode()) for x in [HEADER, *ROWS]),
    "bzip2": bz2.compress(CLEAN.encode()),
    "xz": lzma.compress(JSON_LINES.encode()),
    "zstd": pa.compress(CLEAN.encode(), "zstd", asbytes=True),
    "compressed parquet": gzip.compress(parquet_bytes(TABLE)),
    "zip from a mac": zipped({"logs/": "", "logs/a.csv": CLEAN, "__MACOSX/logs/._a.csv": "x"}),
    "arrow file": arrow_bytes(TABLE),
    "arrow stream": stream_bytes(TABLE),
    "arrow stream with packed buffers": stream_bytes(TABLE, "lz4"),
    "compressed arrow stream": gzip.compress(stream_bytes(TABLE, "zstd")),
    "json array": TABLE.to_pandas().to_json(orient="records", indent=2),
    "units": lines(HEADER, ",,-,ms,%,", *ROWS),
    "dollars": TABLE.to_pandas().assign(cost=lambda t: t.cost.map("${:,.2f}".format)).to_csv(),
    "milliseconds": TABLE.to_pandas().assign(cost=lambda t: t.cost.map("{} ms".format)),
    "totals": lines(HEADER, *ROWS, "Total,,10,1270.5,3,", "Average,,,211.75,0.5,"),
    "an instance named mean": CLEAN.replace("c,h", "mean,h"),
    "full-width ids": CLEAN.replace("c,h,3", "ｃ,ｈ,3"),
    "xlsx": workbook(log=CELLS),
    "xlsx after notes": workbook(notes=[["About", "us"]], log=[["Costs; June"], [], *CELLS]),
    "xlsx with a margin": workbook(log=[[None, *row, None] for row in CELLS]),
    "wrapped name": lines(f'{HEADER},"a\r\nnote"', *(f"{row},x" for row in ROWS)),
    "wrapped first name": lines("Title", f'"a\nnote",{HEADER}', *(f"x,{row}" for row in ROWS)),
    "title with a stray quote": lines('"Cost, by stage', HEADER, *ROWS),
    "masked": TABLE.to_pydict() | {"unlogged": np.ma.masked_all(6)},
    "bfloat16": TABLE.to_pydict() | {"reward": jnp.array([0, 1, 1, 0, 0, 1], jnp.bfloat16)},
    "dict": TABLE.to_pydict(),
    "stages from 0": lines(HEADER, *(f"{r[:4]}{int(r[4]) - 1}{r[5:]}" for r in ROWS)),
}


@pytest.mark.parametrize("form", SAVED_FORMS)
def test_every_saved_form_reads_like_the_clean_file(read, form):
    assert_clean(read(SAVED_FORMS[form]))


@pytest.mark.parametrize("partitions", [None, ["stage"], ["group", "stage"]])
def test_a_folder_of_parquet_parts_reads_like_the_clean_file(tmp_path, partitions):
    narrow = TABLE[2:].set_column(4, "reward", TABLE["reward"][2:].cast(pa.int8()))
    for part in (narrow, TABLE[:2]):
        parquet.write_to_dataset(part, tmp_path, partitions)
    for name in ("_SUCCESS", ".part-0.parquet.crc", "README.md"):
        (tmp_path / name).write_text("x")
    assert_clean(js.read_traces(tmp_path))


def test_a_saved_dataset_is_the_shards_that_it_lists(tmp_path):
    save_dataset(tmp_path / "train", TABLE, TABLE, TABLE)  # saved over, which leaves these behind
    folder = save_dataset(tmp_path / "train", TABLE[:4], TABLE[4:])
    (folder / "cache-0a1b.arrow").write_bytes(stream_bytes(TABLE))
    assert_clean(js.read_traces(folder))
    (tmp_path / "dataset_dict.json").write_text('{"splits": ["train"]}')
    assert_clean(js.read_traces(tmp_path))
    (tmp_path / "dataset_dict.json").write_text('{"splits": ["train", "test"]}')
    with pytest.raises(js.InputError, match=r"the splits train, test\. Give the folder of one"):
        js.read_traces(tmp_path)
    (folder / "data-00001-of-00002.arrow").unlink()
    with pytest.raises(js.InputError, match=r"00001-of-00002\.arrow is missing"):
        js.read_traces(folder)


def test_every_command_reads_a_saved_dataset(cli, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    rows = {"instance": np.arange(80) // 2, "stage": [1, 2] * 40, "cost": [1, 4] * 40}
    table = pa.table(rows | {"reward": [0, 1] * 40, "size": np.arange(80) % 7})
    logs = save_dataset(tmp_path / "logs", table[:31], table[31:])
    fitted = cli("fit", logs, "--out", "p.json", "--family=fixed", "--price=0.01", "--json").json
    assert (
        fitted["all_stages"]["cost"] == cli("evaluate", "p.json", logs, "--json").json["cost"] == 5
    )
    trial = cli("label", logs, "--answers=reward", "--budget=4", "--out=out.csv", "--json").json
    assert trial["rows"] == 80
    (tmp_path / "s.toml").write_text('[problem]\nkind = "table"\npath = "logs"\n')
    assert cli("sweep", "s.toml", "--dry-run", "--json").json["runs"] == 1
    (tmp_path / "v.jsonl").write_text('{"question": 3, "answers": ["7"], "tokens": [1]}')
    truths = save_dataset(tmp_path / "truths", pa.table({"id": [3], "truth": [7]}))
    assert cli("traces", "v.jsonl", "--truths", truths, "--out=t.csv", "--json").json["reward"] == 1


def test_a_folder_names_its_fault(tmp_path):
    with pytest.raises(js.InputError, match="no Parquet file"):
        js.read_traces(tmp_path)
    parquet.write_table(TABLE, tmp_path / "a.parquet")
    parquet.write_table(TABLE.set_column(3, "cost", [["x"] * 6]), tmp_path / "b.parquet")
    with pytest.raises(js.InputError, match=r"its parts disagree.*cost"):
        js.read_traces(tmp_path)
    (tmp_path / "b.parquet").write_bytes(b"PAR1")
    with pytest.raises(js.InputError, match=r"b\.parquet is a damaged Parquet file"):
        js.read_traces(tmp_path)


def test_an_encoding_is_named_unless_it_is_utf8_or_was_given(read, caplog):
    russian = CLEAN.replace("qualité", "уверенность").encode("cp1251")
    assert read(russian, encoding="cp1251").feature_names == ("уверенность",)
    assert_clean(read(SAVED_FORMS["byte-order mark"], encoding="utf-8"))
    assert_clean(read(CLEAN))
    assert not caplog.text
    read(russian)
    assert "is read as Windows-1252. If that is wrong, give `encoding`" in caplog.text


@pytest.mark.parametrize("encoding", ["cp1252", "utf-8"])
def test_one_late_accent_in_a_large_file_reads_rightly(read, encoding):
    rows = [f"{n},1,1,0,plain" for n in range(60_000)]
    text = lines("instance,stage,cost,reward,group", *rows, "z,1,1,0,Zürich", "z,2,1,0,Zurich")
    with pytest.raises(js.InputError, match="in 'Zürich' on row 60002"):
        read(text.encode(encoding))


def test_long_cells_read_from_several_threads(tmp_path):
    (path := tmp_path / "log.csv").write_text(SAVED_FORMS["long text"], encoding="utf-8")
    with ThreadPoolExecutor(8) as pool:
        for traces in pool.map(js.read_traces, [path] * 32):
            assert_clean(traces)


def test_a_file_that_unpacks_past_the_limit_is_refused(read, monkeypatch):
    monkeypatch.setattr("jaxstop.io.formats.compression.MOST_BYTES", 10**6)
    for content in (gzip.compress(bytes(2 * 10**6)), zipped({"a.csv": bytes(2 * 10**6)})):
        with pytest.raises(js.InputError, match="limit of 1 MB, once unpacked"):
            read(content)


def assert_clean(traces):
    assert traces.feature_names == ("qualité",)
    assert traces.features[:, 0].tolist() == [0.25, -0.5, 0.125, 0.001, 7, 8]
    assert traces.cost.tolist() == [1250.5, 2, 3, 4, 5, 6]
    assert traces.reward.tolist() == [0, 1, 1, 0, 0, 1]
    assert traces.lengths.tolist() == [2, 1, 3]
    assert traces.groups.tolist() == [0, 0, 1]


FAULTS = [
    ("", "is empty"),
    (lines(HEADER), "row 1: nothing follows"),
    (CLEAN.replace("reward", "score"), "row 1: no column is named reward"),
    (CLEAN.replace("qualité", "Cost"), "row 1: two columns are named 'cost'"),
    (CLEAN.replace("b,g,1,3,", "b,g,1,three,"), "row 4: cost is 'three'"),
    (CLEAN.replace("0.125", "high"), "row 4: qualité is 'high'.*or give the column to `ignore`"),
    (CLEAN.replace("0.125", "inf"), "row 4: qualité is 'inf'"),
    (CLEAN.replace("b,g,1,3,1", "b,g,1,3,"), "row 4: reward is empty"),
    (JSON_LINES + '{"instance": "d", "sta', "row 7: it is not one JSON object"),
    (JSON_LINES + "[1]", "row 7: it is not one JSON object"),
    (JSON_LINES + '{"cost": 1, "Cost": 2}', "row 7: two keys"),
    (JSON_LINES.replace('"cost": 3.0', '"cost": [3]'), "row 3: cost is"),
    (json.dumps(TABLE.to_pylist())[:-9], "not one JSON array .*line 1 column"),
    (json.dumps([*TABLE.to_pylist(), 3]), "row 7: it is no JSON object"),
    ("instance,stage,cost,reward\n0,1,5 s,1\n0,2,5 ms,1\n", "row 2: cost is '5 s'"),
    ("// exported\n" + JSON_LINES, "row 1: it is not one JSON object"),
    (stream_bytes(TABLE)[:-30], "damaged Arrow file"),
    (lines(HEADER, *(f"{row[: row.rindex(',')]},(0.5)" for row in ROWS)), "may be negative"),
    (TABLE.to_pandas().to_json(), "one JSON object, without the keys"),
    (parquet_bytes(TABLE)[:-20], "damaged Parquet"),
    (parquet_bytes(TABLE.slice(0, 0)), "no rows"),
    (parquet_bytes(TABLE.set_column(3, "cost", [[1, 2, None, 4, 5, 6]])), "row 3: cost is empty"),
    (lines(HEADER, *(f"{row}%" for row in ROWS)), "row 2: qualité is '0.25%'"),
    (CLEAN.replace("b,g,1,3,", "b,g,1,NaN,"), "row 4: cost is 'NaN'"),
    (CLEAN.replace("b,g,1,3,1", "b,g,1,3,-inf"), "row 4: reward is '-inf'"),
    (CLEAN.replace("b,g,1,3,", "b,g,1,1e999,"), "row 4: cost is '1e999'"),
    (CLEAN.replace("b,g,1,3,", "b,g,1,-3,"), "row 4: cost is '-3'.*negative"),
    (CLEAN.replace("b,g,1,3,1,0.125", "b,g,1,3"), "row 4: it has 4 cell"),
    (CLEAN.replace("0.125", "0,125"), "row 4: it has 7 cells"),
    (CLEAN.replace("0.125", '"0.125'), "row 4: a quoted cell is not closed"),
    (CLEAN.replace("0.125", '"0,125"'), "row 4: .* Use one decimal mark"),
    ('instance,stage,cost,reward\n0,1,"1,250",1\n', "row 2: .* decimals or thousands"),
    ("instance;stage;cost;reward\n0;1;1.200;1\n", "row 2: .* decimals or thousands"),
    (CLEAN.replace("c,h,3", "c,h,2"), "row 7: instance 'c' repeats stage 2 of row 6"),
    (CLEAN.replace("c,h,3", "c,h,4"), "row 7: instance 'c' has stage 4 but no stage 3"),
    (CLEAN.replace("b,g,1", "b,g,2"), "row 4: instance 'b' has stage 2 but no stage 1"),
    (CLEAN.replace("b,g,1", "b,g,0"), "row 4: instance 'b' starts at stage 0"),
    (CLEAN.replace("b,g,1", "b,g,1.5"), "row 4: stage is '1.5'"),
    (CLEAN.replace("b,g,1", ",g,1"), "row 4: instance is empty"),
    (CLEAN.replace("c,h,3", "c,g,3"), "row 7: instance 'c' is in group 'g', but in 'h' on row 6"),
    (lines("Title", HEADER, "", "a,g,1,x,0,0"), "row 4: cost is 'x'"),
    (b"PK\x03\x04\x00", "damaged compressed file"),
    (CLEAN.encode("cp1252") + b"\x81", "line 8: it is not Windows-1252 text.*`encoding`"),
    (gzip.compress(CLEAN.encode())[:-9], "damaged compressed file"),
    (zipped({"a.csv": CLEAN, "b.csv": CLEAN}), "a zip of 2 files"),
    (zipped({"mimetype": "", "content.xml": ""}), "no .xlsx workbook"),
    (b"\xd0\xcf\x11\xe0" + bytes(99), "Save the table as .xlsx or CSV"),
    (workbook(log=[["Title"], [], *CELLS, ["d", "i", 1, "x", 0]]), "row 10: cost is 'x'"),
    (workbook(log=[]), "is empty"),
    (CLEAN.replace("reward", '"re\nward"'), "row 1: no column is named reward"),
    (CLEAN.replace("qualité", '"a\nb"').replace("0.125", "high"), "row 4: a b is 'high'"),
]


@pytest.mark.parametrize(("content", "message"), FAULTS, ids=[message for _, message in FAULTS])
def test_a_fault_is_named_with_its_file_and_row(read, content, message):
    with pytest.raises(js.InputError, match=rf"log\.csv.*{message}"):
        read(content)


def test_only_the_features_asked_for_must_be_clean(read):
    traces = read(
        lines(f"{HEADER},extra", *(f"{r},1" for r in ROWS[1:]), f"{ROWS[0]},x"),
        features=["QUALITÉ"],
    )
    assert traces.feature_names == ("QUALITÉ",)
    assert traces.features[0] == [0.25]


@pytest.mark.parametrize("gap", ["", "NaN", "n/a", "NULL", "-"])
def test_a_missing_feature_value_is_nan(read, gap):
    for content in (CLEAN, SAVED_FORMS["decimal commas"]):
        traces = read(content.replace("0.125", gap).replace("0,125", gap))
        np.testing.assert_array_equal(traces.features[:, 0], [0.25, -0.5, np.nan, 0.001, 7, 8])


def test_json_keys_may_be_nested_or_come_late(read):
    rows = [{"instance": i, "stage": 1, "cost": 1, "reward": 0} for i in range(5000)]
    rows[-1]["shown"] = {"lead": 3}
    traces = read(lines(*map(json.dumps, rows)))
    assert traces.feature_names == ("shown.lead",)
    np.testing.assert_array_equal(traces.features[-2:, 0], [np.nan, 3])


def test_columns_are_renamed_and_left_out(read):
    renamed = lines(
        "id,question,step,tokens,Correct,qualité,cost,label", *(f"{r},9,1" for r in ROWS)
    )
    roles = ["instance", "group", "stage", "cost", "reward"]
    columns = dict(zip(roles, ["id", "question", "step", "tokens", "correct"], strict=True))
    traces, clean = read(renamed, columns=columns, ignore=["LABEL"]), read(CLEAN)
    for name in ("features", "cost", "reward", "groups", "feature_names"):
        np.testing.assert_array_equal(getattr(traces, name), getattr(clean, name))


def test_running_totals_become_the_costs_that_were_logged(read):
    own = np.random.default_rng(0).uniform(0, 50, 200).round(3)
    table = {"instance": [0] * 200, "stage": range(200), "cost": own.cumsum(), "reward": own}
    np.testing.assert_array_equal(read(table, cumulative_cost=True).cost, own)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"cumulative_cost": True}, "row 3: cost falls to '2' from '1250.5' on row 2"),
        ({"columns": {"correct": "reward"}}, "'correct' is not a role"),
        ({"columns": {"reward": "cost"}}, "named twice"),
        ({"columns": {"group": "question"}}, "no column is named question"),
        ({"features": ["reward"]}, "named twice"),
        ({"features": ["qualite"]}, "there is 'qualité'"),
        ({"features": "qualité"}, "lists of names"),
        ({"encoding": "ascii"}, "line 1: it is not ascii text"),
        ({"encoding": "klingon"}, "no encoding is named 'klingon'"),
        ({"ignore": ["label"]}, "no column is named label"),
    ],
)
def test_options_that_do_not_suit_the_table_are_refused(read, options, message):
    with pytest.raises(js.InputError, match=message):
        read(CLEAN, **options)


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda: HEADER + "\nx" * 10_000_002, "10,000,000 rows"),
        (lambda: {name: np.zeros(10_000_001, bool) for name in TABLE.column_names}, "0,000 rows"),
        (lambda: HEADER + "".join(f",x{n}" for n in range(2000)), "1,005 columns"),
        (lambda: TABLE.to_pydict() | {"cost": [1]}, "an entry for every row"),
        (lambda: np.ones((3, 3)), "Traces.from_arrays"),
    ],
)
def test_what_is_too_large_or_no_table_is_refused(read, make, message):
    with pytest.raises(js.InputError, match=message):
        read(make())


def test_a_column_left_out_is_mentioned(read, caplog):
    read(SAVED_FORMS["text column"])
    assert "'note'" in caplog.text


def test_a_file_over_the_limit_is_refused_unread(tmp_path):
    with open(tmp_path / "big.csv", "wb") as file:
        file.truncate(2 * 10**9)
    with pytest.raises(js.InputError, match="limit of 1,000 MB"):
        js.read_traces(tmp_path / "big.csv")


@given(st.lists(st.floats(-1e50, 1e50), min_size=1), st.sampled_from([",.", ";,"]))
def test_numbers_survive_exactly(tmp_path_factory, values, marks):
    rows = [f"{i},1,0.5,0,{value!r}" for i, value in enumerate(values)]
    path = tmp_path_factory.mktemp("table") / "log.csv"
    text = lines("instance,stage,cost,reward,x", *rows)
    path.write_text(text.translate(str.maketrans(",.", marks)))
    np.testing.assert_array_equal(js.read_traces(path).features[:, 0], values)


def test_a_column_of_yes_has_no_unit(read):
    assert read("instance,stage,cost,reward\n0,1,2s,yes\n1,1,3s,yes\n").reward.tolist() == [1, 1]


def test_features_may_be_named_by_an_array():
    rows = {"instance": [1], "stage": [1], "cost": [1], "reward": [1], "a": [2], "b": [3], "c": [4]}
    assert js.read_traces(rows, np.array(["c", "a"])).features.tolist() == [[4, 2]]
