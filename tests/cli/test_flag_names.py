"""No command advises a flag that it lacks. The fixture `cli` checks that of every run too."""

import re
from pathlib import Path

import pandas as pd
import pytest

import jaxstop as js
from jaxstop._util.advice import keywords
from jaxstop.cli.flag_names import with_flags
from tests.conftest import FLAGS


def arguments_in(*patterns):
    """Every name in backticks in these files, but for their docstrings."""
    paths = [path for pattern in patterns for path in Path(js.__file__).parent.glob(pattern)]
    code = (re.sub(r'(?s)""".*?"""', "", path.read_text("utf-8")) for path in paths)
    return {name for text in code for name in re.findall(r"`(\w+)[`=]", text)}


@pytest.mark.parametrize("command", FLAGS)
def test_whichever_argument_a_message_names_the_flag_is_the_commands_own(cli, command):
    cli(command, "--help")
    for name in arguments_in("**/*.py"):
        message = with_flags(f"Give `{name}`, or {keywords(**{name: [1]})}.")
        assert set(re.findall(r"--[a-z-]+", message)) <= FLAGS[command], message


@pytest.mark.parametrize("command", ["fit", "evaluate"])
def test_a_command_that_reads_traces_has_the_flags_that_their_faults_need(cli, command):
    cli(command, "--help")
    for name in arguments_in("io/**/*.py") - {"categories", "features"}:  # a policy brings those
        assert "an option of" not in with_flags(f"`{name}`")


def test_evaluate_can_follow_the_advice_on_two_columns_for_one_cost(cli, tmp_path):
    row = {"cost_1": 1, "cost.1": 7, "reward_1": 0, "cost_2": 4, "reward_2": 1}
    pd.DataFrame([row] * 30).to_csv(log := tmp_path / "log.csv")
    table = js.read_traces(log, wide=True, ignore=["cost.1"])
    js.save_policy(js.fit(table, price=0.01, families=["fixed"]), policy := tmp_path / "p.json")
    assert "Give one to --ignore" in cli("evaluate", policy, log, "--wide").err
    assert cli("evaluate", policy, log, "--wide", "--ignore=cost.1", "--json").json["cost"] == 5


def test_an_option_of_another_command_is_called_so(cli, tmp_path):
    rows = {"instance": range(30), "stage": 1, "cost": 1, "reward": 1}
    pd.DataFrame(rows).to_csv(log := tmp_path / "log.csv")
    refused = cli("fit", log, "--out", tmp_path / "p.json", "--round-trips=2")
    assert "request-cost (an option of `jaxstop traces`)" in refused.err
