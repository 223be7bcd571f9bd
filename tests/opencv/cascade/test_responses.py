from pathlib import Path

import numpy as np
import pytest

import jaxstop as js


@pytest.fixture
def run(cli, tmp_path, windows):
    np.save(tmp_path / "p.npy", windows[:30])
    np.save(tmp_path / "n.npy", windows[100:150])
    paths = "--positives", tmp_path / "p.npy", "--negatives", tmp_path / "n.npy"
    return lambda *flags: cli("cascade", *paths, "--out", tmp_path / "r.npz", *flags)


def test_the_file_holds_the_contracts_arrays_and_a_second_run_reads_it(run, tmp_path, responses):
    assert [run("--json").json["cached"] for _ in range(2)] == [False, True]
    assert "up to date" in run().out
    expected = responses[np.r_[:30, 100:150]]
    with np.load(tmp_path / "r.npz") as file:
        assert file["label"].tolist() == [1] * 30 + [0] * 50
        for name in ("responses", "low_contrast", "threshold", "cost"):
            np.testing.assert_array_equal(file[name], getattr(expected, name))


def test_a_stale_cache_is_never_used(run, tmp_path, windows):
    changed = windows[:30].copy()
    changed[5, 5, 5] ^= 1
    run()
    np.save(tmp_path / "p.npy", changed)
    assert not run("--json").json["cached"]
    np.save(tmp_path / "p.npy", changed[:-1])  # the same images, with one label changed
    np.save(tmp_path / "n.npy", np.r_[changed[-1:], windows[100:150]])
    assert not run("--json").json["cached"]
    assert not run("--json", "--shift", 1).json["cached"]
    assert not run("--json", "--shift", 1, "--xml", "haarcascade_eye.xml").json["cached"]


@pytest.mark.parametrize(
    "damage", ["cut short", "a flipped bit", "an edited array", "an array less"]
)
def test_a_damaged_cache_is_rebuilt(run, tmp_path, damage):
    run()
    path = tmp_path / "r.npz"
    content, arrays = bytearray(path.read_bytes()), dict(np.load(path))
    content[len(content) // 2] ^= 1
    if damage == "an edited array":
        np.savez(path, **arrays | {"responses": arrays["responses"] + 1})
    elif damage == "an array less":
        np.savez(path, **{name: array for name, array in arrays.items() if name != "cost"})
    else:
        path.write_bytes(content[:1000] if damage == "cut short" else content)
    with pytest.raises(js.InputError, match="damaged"):
        js.load_responses(path)
    assert not run("--json").json["cached"]
    np.testing.assert_array_equal(js.load_responses(path).responses, arrays["responses"])


def test_a_version_1_file_opens():
    stored = js.load_responses(Path(__file__).with_name("responses-v1.npz"))
    assert (stored.label.tolist(), stored.low_contrast.tolist()) == ([1, 0], [False, True])
    assert (stored.responses.tolist(), stored.shift) == ([[1.0], [0.0]], 0)


def test_bad_input_exits_with_2_and_writes_nothing(run, tmp_path):
    (tmp_path / "empty").mkdir()
    faults = {
        "holds no readable image": ("--negatives", tmp_path / "empty"),
        "not XML": ("--xml", tmp_path / "p.npy"),
        "end the name with .npz": ("--out", tmp_path / "p.npy"),
    }
    for message, flags in faults.items():
        result = run(*flags, "--json")
        assert (result.code, result.out) == (2, "")
        assert message in result.err
    assert not (tmp_path / "r.npz").exists()


def test_a_file_of_other_arrays_is_not_overwritten(run, tmp_path):
    np.savez(tmp_path / "r.npz", images=np.arange(3))
    assert "would be lost" in run().err
    assert np.load(tmp_path / "r.npz")["images"].tolist() == [0, 1, 2]


def test_flat_positives_and_a_change_of_framing_are_pointed_out(
    cascade, windows, responses, caplog
):
    flat = js.cascade_responses(cascade, windows[:5] // 30, windows[100:], shift=1)
    js.Detector.stock(responses).decide(flat[0])
    assert "too flat" in caplog.text
    assert "shift of 1" in caplog.text
