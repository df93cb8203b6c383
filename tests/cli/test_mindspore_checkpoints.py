"""MindSpore's .ckpt, which tests/data/checkpoints/make_mindspore.py wrote."""

from pathlib import Path

import numpy as np
import pytest
from tensor_files import pt_bytes, save

DATA = Path(__file__).parents[1] / "data/checkpoints/mindspore"
GRID = np.arange(6, dtype=np.float32).reshape(2, 3)
WEIGHTS = {"fc.weight": GRID, "scale": np.float32(2.5)}


def write(content, name="target.ckpt"):
    Path(name).parent.mkdir(exist_ok=True)
    Path(name).write_bytes(content)
    return name


def field(number, content):
    assert len(content) < 128
    return bytes([number << 3 | 2, len(content)]) + content


def entry(name, sizes, kind, content):
    tensor = b"".join(bytes([8, size]) for size in sizes) + field(2, kind) + field(3, content)
    return field(1, field(1, name) + field(2, tensor))


def test_every_dtype_is_read(opdiff):
    listed = opdiff.run("show", DATA / "dtypes.ckpt", "--json").json["tensors"]
    assert len(listed) == 13 and all(each["key"] == each["dtype"] and each["shape"] == [2, 3] for each in listed)
    arrays = {path.stem: np.load(path) for path in opdiff.convert(DATA / "dtypes.ckpt").folder.rglob("*.npy")}
    assert len(arrays) == 13 and all(np.array_equal(array, GRID.astype(array.dtype)) for array in arrays.values())


def test_scalars_and_texts_are_compared(opdiff):
    values = WEIGHTS | {"epoch": np.int64(3), "note": "warm 预热"}
    assert opdiff.compare(DATA / "checked.ckpt", save("golden.pt", values)).verdict == "identical"
    assert opdiff.compare(DATA / "checked.ckpt", save("golden.pt", values | {"note": "warm"})).blamed == ["note"]


def test_the_entries_of_one_name_are_one_tensor(opdiff):
    golden = save("golden.safetensors", WEIGHTS | {"long.weight": np.arange(600, dtype=np.float32).reshape(20, 30)})
    assert (DATA / "sliced.ckpt").read_bytes().count(b"long.weight") == 3
    assert opdiff.compare(DATA / "sliced.ckpt", golden).verdict == "identical"


def test_it_is_known_by_its_content_and_so_is_lightning_s(opdiff):
    write((DATA / "sliced.ckpt").read_bytes(), "folder/weights")
    assert opdiff.run("show", "folder").says("weights.long.weight")
    assert opdiff.run("show", write(pt_bytes({"state_dict": WEIGHTS}))).says("state_dict.fc.weight")


def test_a_changed_bit_fails_the_crc(opdiff):
    content = bytearray((DATA / "sliced.ckpt").read_bytes())
    content[500] ^= 1
    outcome = opdiff.run("show", write(content))
    assert outcome.status == 2 and outcome.says("target.ckpt", "CRC", "copy or write it again")


def test_a_file_cut_anywhere_never_passes_for_the_whole(opdiff):
    content = (DATA / "checked.ckpt").read_bytes()
    without_crc = len(content) - 17
    for size in sorted({*range(0, len(content), 5), len(content) - 1} - {without_crc}):
        assert opdiff.run(write(content[:size]), DATA / "checked.ckpt").status != 0, size
    assert opdiff.run("show", write(content[:40])).says("target.ckpt", "truncated at byte 40")
    assert opdiff.run(write(content[:without_crc]), DATA / "checked.ckpt").status == 0


@pytest.mark.parametrize("name", ["aes-gcm.ckpt", "aes-cbc.ckpt"])
def test_an_encrypted_file_is_refused_by_name(opdiff, name):
    write((DATA / name).read_bytes(), f"folder/{name}")
    for path in "folder", f"folder/{name}":
        outcome = opdiff.run("show", path)
        assert outcome.status == 2 and outcome.says(name, "encrypted MindSpore", "dec_key")


def test_what_cannot_be_read_is_a_gap(opdiff):
    content = (DATA / "int4.ckpt").read_bytes() + field(1, field(1, b"table") + field(3, b""))
    outcome = opdiff.compare(write(content), write(content, "golden.ckpt"))
    assert outcome.verdict == "incomplete" and outcome.says("packed", "Int4", "table", "MapParameter")


def test_an_older_scalar_has_the_size_zero(opdiff):
    target = write(entry(b"scale", [0], b"Float32", np.float32(2.5).tobytes()))
    assert opdiff.run("show", target, "--json").json["tensors"][0]["shape"] == []


@pytest.mark.parametrize(
    ("content", "phrase"),
    [
        (entry(b"w", [2, 3], b"Int8", b"abc"), "has 3 bytes, which do not fit int8 [2, 3]"),
        (entry(b"w", [3], b"Int8", b"abc") * 2, "has 6 bytes"),
        (entry(b"w", [1], b"Int16", b"abc"), "has 3 bytes"),
        (entry(b"w", [127] * 9, b"Int8", b""), "do not fit"),
        (b"".join(entry(name, [1], b"Int8", b"a") for name in (b"w", b"v", b"w")), "w appears again at byte 36"),
        (entry(b"w", [1], b"Int8", b"a") + field(2, b""), "no parameter is at byte 18"),
    ],
    ids=range(6),
)
def test_sizes_and_names_are_checked(opdiff, content, phrase):
    outcome = opdiff.run("show", write(content))
    assert outcome.status == 2 and outcome.says("target.ckpt", phrase)
