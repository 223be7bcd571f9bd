import cv2
import numpy as np
import pytest
from scipy.io import savemat

from jaxstop import InputError
from jaxstop.opencv.cascade.images import read_windows

WINDOW = (6, 8)
IMAGES = np.random.default_rng(0).integers(0, 256, (11, *WINDOW), np.uint8)
LAST = np.moveaxis(IMAGES, 0, -1)
ARRAYS = {
    "bytes.npy": IMAGES,
    "index last.npy": LAST,
    "zero to one.npy": IMAGES / 255,
    "floats.npy": IMAGES.astype(np.float32),
    "integers.npy": IMAGES.astype(int),
    "sixteen bits.npy": IMAGES.astype(np.uint16) * 257,
    "twelve bits.npy": np.rint(IMAGES / 255 * 4095).astype(">u2"),
    "overshoot.npy": np.where(IMAGES == 255, 1.1, IMAGES / 255),
    "doubled, index first.mat": IMAGES.repeat(2, 1).repeat(2, 2),
    "colour.npy": np.stack([IMAGES] * 3, -1),
    "one channel.npy": IMAGES[..., None],
    "doubled.npy": IMAGES.repeat(2, 1).repeat(2, 2),
    "index last.mat": LAST,
    "index first.mat": IMAGES,
    "colour.mat": np.stack([LAST] * 3, 2),
}


@pytest.mark.parametrize("name", ARRAYS)
def test_every_saved_array_gives_the_same_windows(tmp_path, name):
    if name.endswith(".mat"):
        savemat(tmp_path / name, {"pictures": ARRAYS[name], "count": 11})
    else:
        np.save(tmp_path / name, ARRAYS[name])
    np.testing.assert_array_equal(read_windows(tmp_path / name, WINDOW), IMAGES)


def test_a_folder_may_mix_sizes_formats_and_clutter(tmp_path):
    (tmp_path / "z é").mkdir()
    files = {
        "a.png": IMAGES[0],
        "b.BMP": np.dstack([IMAGES[1].repeat(3, 0).repeat(2, 1)] * 3),
        "c.png": IMAGES[2].astype(np.uint16) * 257,
        "z é/d.pgm": IMAGES[3],
    }
    for name, image in files.items():
        (tmp_path / name).write_bytes(cv2.imencode(name[-4:], image)[1].tobytes())
    for name in ("._a.png", "notes.txt"):
        (tmp_path / name).write_text("no image")
    np.testing.assert_array_equal(read_windows(tmp_path, WINDOW), IMAGES[:4])


def test_colour_is_weighed_alike_from_a_file_and_from_an_rgb_array(tmp_path):
    red = np.full((*WINDOW, 3), [255, 0, 0], np.uint8)
    cv2.imwrite(str(tmp_path / "red.png"), red[..., ::-1])
    assert {*read_windows(tmp_path, WINDOW).flat, *read_windows([red], WINDOW).flat} == {76}


def test_a_shift_frames_higher_and_spares_images_of_the_windows_size():
    shifted = read_windows(ARRAYS["doubled.npy"], WINDOW, shift=2)
    np.testing.assert_array_equal(shifted, IMAGES[:, [0, 0, 1, 2, 3, 4]])
    np.testing.assert_array_equal(read_windows(IMAGES, WINDOW, shift=2), IMAGES)


@pytest.mark.parametrize("suffix", [".png", ".jpg"])
@pytest.mark.parametrize("kept", [0, 0.7])
def test_an_unreadable_image_is_named_or_skipped(tmp_path, caplog, suffix, kept):
    whole = cv2.imencode(suffix, np.tile(IMAGES[0], (20, 20)))[1].tobytes()
    (tmp_path / f"bad{suffix}").write_bytes(whole[: int(kept * len(whole))])
    with pytest.raises(InputError, match=r"bad\..*`skip_unreadable`"):
        read_windows(tmp_path, WINDOW)
    with pytest.raises(InputError, match="holds no readable image"):
        read_windows(tmp_path, WINDOW, skip_unreadable=True)
    (tmp_path / f"good{suffix}").write_bytes(whole)
    assert len(read_windows(tmp_path, WINDOW, skip_unreadable=True)) == 1
    assert f"bad{suffix}" in caplog.text


@pytest.mark.parametrize(
    ("array", "message"),
    [
        (IMAGES[:0], "has shape"),
        (IMAGES.reshape(11, -1), "has shape"),
        (np.zeros((5, 200, 3)), "no images shaped like"),
        (np.where(IMAGES == 7, np.nan, 0.5), "Scale them"),
        (IMAGES / 127.5 - 1, "Scale them"),
        ((IMAGES - 128.0) / 40, "Scale them"),
        (IMAGES * 4.0, "Scale them"),
        (IMAGES.astype(str), "Give numbers"),
        (IMAGES.astype(object), "cannot be read"),
    ],
)
def test_a_bad_array_is_refused(tmp_path, array, message):
    np.save(tmp_path / "bad.npy", array)
    with pytest.raises(InputError, match=rf"bad\.npy.*{message}"):
        read_windows(tmp_path / "bad.npy", WINDOW)


def test_a_bad_file_is_refused(tmp_path):
    savemat(tmp_path / "two.mat", {"a": LAST, "b": LAST})
    (tmp_path / "short.mat").write_bytes((tmp_path / "two.mat").read_bytes()[:300])
    savemat(tmp_path / "flat.mat", {"X": IMAGES.reshape(11, -1)})
    (tmp_path / "a.zip").touch()
    faults = {
        "two.mat": "one array",
        "short.mat": "cannot be read",
        "flat.mat": "Reshape",
        "a.zip": "none",
        "x": "exist",
    }
    for name, message in faults.items():
        with pytest.raises(InputError, match=f"{name}.*{message}"):
            read_windows(tmp_path / name, WINDOW)


def test_linked_folders_are_read_once(tmp_path):
    for name, image in zip("ab", IMAGES, strict=False):
        (tmp_path / name).mkdir()
        cv2.imwrite(str(tmp_path / name / "1.png"), image)
    (tmp_path / "a" / "link").symlink_to(tmp_path / "b")
    (tmp_path / "b" / "loop").symlink_to(tmp_path / "a")
    np.testing.assert_array_equal(read_windows(tmp_path / "a", WINDOW), IMAGES[:2])


def test_each_dtype_in_a_list_has_its_own_scale():
    np.testing.assert_array_equal(read_windows([IMAGES[0] / 255, IMAGES[1]], WINDOW), IMAGES[:2])


def test_one_colour_image_is_not_taken_for_a_stack_of_rows():
    with pytest.raises(InputError, match="no images shaped like"):
        read_windows(np.zeros((24, 32, 3), np.uint8), WINDOW)


@pytest.mark.parametrize("suffix", ["png", "tiff"])
def test_files_that_use_twelve_of_sixteen_bits_read_as_the_array_does(tmp_path, suffix):
    for index, image in enumerate(ARRAYS["twelve bits.npy"]):
        cv2.imwrite(str(tmp_path / f"{index:02}.{suffix}"), image.astype(np.uint16))
    np.testing.assert_array_equal(read_windows(tmp_path, WINDOW), IMAGES)
