import csv
from dataclasses import replace

import numpy as np
import pytest

import jaxstop as js
from tests.oracles import random_traces

NAMES = ("=1+1", "'@x", 'a, "b"', "-log p")


@pytest.mark.parametrize("name", ["log.csv", "log.parquet"])
def test_traces_read_back_exactly(tmp_path, name):
    traces = replace(
        random_traces([3, 1, 2] * 5, 4), feature_names=NAMES, groups=np.arange(15) // 2
    )
    traces.features[2, 1] = np.nan
    js.write_traces(traces, tmp_path / name)
    back = js.read_traces(tmp_path / name)
    for field in ("features", "cost", "reward", "lengths", "groups", "feature_names"):
        np.testing.assert_array_equal(getattr(back, field), getattr(traces, field))


def test_a_spreadsheet_runs_no_name(tmp_path):
    js.write_traces(replace(random_traces([2], 4), feature_names=NAMES), tmp_path / "log.csv")
    header = next(csv.reader((tmp_path / "log.csv").read_text().splitlines()))
    assert [cell for cell in header if cell[0] in "=+-@"] == []


def test_a_feature_cannot_take_a_columns_place(tmp_path):
    with pytest.raises(js.InputError, match="'Cost' needs a name"):
        js.write_traces(replace(random_traces([2], 1), feature_names=("Cost",)), tmp_path / "a.csv")
