import hashlib
import json
import sys
import threading
from functools import partial
from http.server import HTTPServer, SimpleHTTPRequestHandler

import numpy as np
import pytest
from helpers.ojt import data as ojt_data
from helpers.ojt import theorems as ojt_theorems
from matplotlib.image import imread

from experiments import ojt as experiment
from jaxstop import InputError

PAPER = {
    "ionosphere": {"50": (11.0, 19.2, 13.7), "100": (14.9, 18.2, 17.8)},
    "segmentation": {"50": (8.7, 13.1, 9.4), "100": (11.7, 12.2, 12.6)},
    "pima": {"50": (25.9, 35.2, 20.1), "100": (34.3, 35.0, 28.7)},
}


def lookalikes(folder):
    """Files laid out as the UCI tables are, whose class shows in their first feature."""
    random = np.random.default_rng(0)

    def lines(count, features, names, first=False):
        for row in random.normal(size=(count, features)) * ([3] + [0.3] * (features - 1)):
            cells, name = [f"{x:.3f}" for x in row], names[int(row[0] > 0)]
            yield ",".join([name, *cells] if first else [*cells, name]) + "\n"

    title = ";;; a title\n\n" + ",".join(["REGION-CENTROID-COL"] * 20) + "\n\n"
    texts = {
        "ionosphere.data": "".join(lines(351, 34, "gb")),
        "segmentation.data": title + "".join(lines(210, 19, ["SKY", "PATH"], True)),
        "segmentation.test": title + "".join(lines(500, 19, ["SKY", "PATH"], True)),
        "pima-indians-diabetes.data.csv": "".join(lines(400, 8, "01")),
    }
    folder.mkdir()
    for name, text in texts.items():
        (folder / name).write_text(text)
    return texts


def result_of(monkeypatch, capsys, *arguments):
    monkeypatch.setattr(sys, "argv", ["", "--json", *map(str, arguments)])
    experiment.main()
    return json.loads(capsys.readouterr().out)


def test_the_tables_download_and_are_checked(tmp_path, monkeypatch):
    texts = lookalikes(tmp_path / "uci")
    sources = {n: ("uci", hashlib.sha256(text.encode()).hexdigest()) for n, text in texts.items()}
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    monkeypatch.setattr("pooch.os_cache", lambda name: tmp_path / "cache")
    handler = partial(SimpleHTTPRequestHandler, directory=tmp_path)
    with HTTPServer(("127.0.0.1", 0), handler) as http:
        threading.Thread(target=http.serve_forever, args=(0.01,), daemon=True).start()
        monkeypatch.setattr(ojt_data, "HOST", f"http://127.0.0.1:{http.server_port}")
        monkeypatch.setattr(ojt_data, "SOURCES", sources)
        shapes = [points.shape for points, _ in ojt_data.load_tables(None).values()]
        sources["ionosphere.data"] = "uci", "0" * 64
        with pytest.raises(InputError, match="SHA-256"):
            ojt_data.load_tables(None)
        http.shutdown()
    assert shapes == [(351, 34), (710, 19), (400, 8)]


@pytest.mark.optimised
@pytest.mark.slow
def test_the_theorems_and_figures_on_generated_tables(tmp_path, monkeypatch, capsys):
    lookalikes(tmp_path / "uci")
    names = dict.fromkeys(PAPER, ojt_data.load_tables(tmp_path)["segmentation"])
    monkeypatch.setattr(experiment, "load_tables", lambda data: names)
    monkeypatch.setattr(ojt_theorems, "HORIZONS", (100,))
    result = result_of(monkeypatch, capsys, "--runs=4", "--theorems", "--plots", tmp_path)
    assert result["pima"]["100"]["always_ask"]["cumulative"] < 40
    assert 0 < result["theorem_2"]["100"][0] <= 20
    assert all(imread(tmp_path / name).std() > 0.05 for name in ("ojt.png", "ojt_theorems.png"))


@pytest.mark.optimised
@pytest.mark.slow
def test_table_1_is_reproduced_and_improved(data, monkeypatch, capsys):
    result, wins = result_of(monkeypatch, capsys, "--data", data), 0
    for name, rows in PAPER.items():
        for queries, papers in rows.items():
            row = {agent: each["cumulative"] for agent, each in result[name][queries].items()}
            ours = [row[agent] for agent in ("ojt", "active", "always_ask")]
            assert ours == pytest.approx(papers, abs=4)
            wins += row["learned"] < min(ours)
    assert wins >= 5
