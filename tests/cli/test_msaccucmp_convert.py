"""msaccucmp's convert and overflow, and msprobe's parse."""

import json
import uuid
import zipfile
from pathlib import Path

import numpy as np
import pytest
from raw_dumps import newer_record, older_record, output, write, write_atb, write_outputs, write_record

from bench.ascend_files import T0, Tensor, lay_out, write_dump

NAME = f"Conv2D.net_conv.1.2.{T0}"
IMAGE = np.arange(60).reshape(1, 5, 4, 3)
OUT = Path("out")


def conv(name=NAME, op_name="net/conv"):
    path = Path("dump", name)
    write_dump(
        path, op_name, [Tensor(IMAGE, fmt="NC1HWC0")], [Tensor([1, 2.5], "bf16")], buffers=[b"l1"], spaces=[b"w"]
    )
    return path


def convert(opdiff, path, *words):
    return opdiff.run("msaccucmp", "convert", "-d", path, "-out", OUT, *words)


def written(prefix=NAME):
    return sorted(path.name.removeprefix(prefix) for path in OUT.iterdir())


def test_as_stored(opdiff):
    assert convert(opdiff, conv()).status == 0
    assert written() == [".input.0.npy", ".l1buffer.0.bin", ".output.0.npy", ".space.0.bin"]
    assert np.array_equal(np.load(OUT / f"{NAME}.input.0.npy"), lay_out(IMAGE, "NCHW", "NC1HWC0"))
    assert np.load(OUT / f"{NAME}.output.0.npy").tobytes() == np.float32([1, 2.5]).tobytes()
    assert (OUT / f"{NAME}.l1buffer.0.bin").read_bytes() + (OUT / f"{NAME}.space.0.bin").read_bytes() == b"l1w"


def test_bin_is_named_for_the_bytes_that_it_holds(opdiff):
    convert(opdiff, conv(), "-t", "bin")
    assert (OUT / f"{NAME}.output.0.2.float32.ND.bin").read_bytes() == np.float32([1, 2.5]).tobytes()
    convert(opdiff, conv(), "-t", "bin", "-f", "NCHW")
    assert (OUT / f"{NAME}.input.0.1_5_4_3.float16.NCHW.bin").read_bytes() == IMAGE.astype("f2").tobytes()


def test_msnpy_takes_the_last_part_of_the_name(opdiff):
    convert(opdiff, conv(op_name="../../up"), "-t", "msnpy", "-f", "NHWC")
    assert written(f"Conv2D.up.1.2.{T0}") == [".input.0.NHWC.npy", ".output.0.ND.npy"]


@pytest.mark.parametrize(
    ("words", "expected"),
    [
        (["NCHW"], IMAGE),
        (["NHWC"], IMAGE.transpose(0, 2, 3, 1)),
        (["NCHW", "-s", "1,2,4,2"], IMAGE[:, :2, :, :2]),
        (["NC1HWC0"], lay_out(IMAGE, "NCHW", "NC1HWC0")),
    ],
)
def test_layouts(opdiff, words, expected):
    assert convert(opdiff, conv(), "-i", "0", "-f", *words).status == 0
    assert written() == [f".input.0.{'x'.join(map(str, expected.shape))}.npy"]
    assert np.array_equal(np.load(next(OUT.iterdir())), expected)


def test_grouped_weights_keep_every_value_in_fractal_z(opdiff):
    write_dump(Path(NAME), "", [], [Tensor(np.arange(1, 513).reshape(32, 4, 2, 2), fmt="NCHW", group=4)])
    convert(opdiff, NAME, "-f", "FRACTAL_Z")
    tiles = np.load(OUT / f"{NAME}.output.0.4x2x16x16.npy")
    assert sorted(tiles[tiles != 0]) == list(range(1, 513))


@pytest.mark.parametrize(
    ("path", "words", "cause"),
    [
        ("dump", ["-f", "NCHW", "-i", "0"], "need a single dump file"),
        (f"dump/{NAME}", ["-f", "NCHW", "-o", "1"], "there is no output 1"),
        (f"dump/{NAME}", ["-f", "NCWH"], "names no layout"),
        (f"dump/{NAME}", ["-f", "NCHW", "-i", "0", "-s", "1,17,4,3"], "not the NCHW shape [1, 17, 4, 3]"),
        (f"dump/{NAME}", ["-f", "NCHW", "-c", "dump"], "has no script"),
        (f"dump/{NAME},other/{NAME}", [], "would replace each other"),
        ("absent", [], "missing"),
        (".", [], "holds no dump file"),
    ],
)
def test_refusals(opdiff, path, words, cause):
    conv()
    done = convert(opdiff, path, *words)
    assert done.status == 1 and done.says(cause) and not OUT.exists()


def test_failures_in_a_list_spare_the_rest(opdiff):
    odd, cut = write_outputs(output(b"a", 28, [2]), output(b"b", 4, [1])), write("cut", conv().read_bytes()[:20])
    done = convert(opdiff, f"{odd},{cut},{conv()}")
    assert done.status == 1 and done.says("output 0", "int4") and done.says("cut", "truncated")
    assert (OUT / "convert_failed_file_list.txt").read_text() == f"{odd.resolve()},output:0\n{cut.resolve()}\n"
    assert (OUT / f"{odd}.output.1.npy").exists() and (OUT / f"{NAME}.output.0.npy").exists()


def test_long_names_are_shortened_and_listed(opdiff):
    names = [f"Op.{'x' * length}.1.2.{T0}" for length in (216, 217, 218, 228)]
    for name in names:
        convert(opdiff, write_outputs(output(b"a", 4, []), path=name))
    kept, *long = (f"{name}.output.0.npy" for name in names)
    table = {uuid.uuid3(uuid.NAMESPACE_DNS, name).hex + ".npy": name for name in long[1:]}
    assert written() == sorted([kept, long[0], *table, "mapping.csv"])
    assert dict(line.split(",") for line in (OUT / "mapping.csv").read_text().split()) == table


def test_a_users_converter_runs_only_when_named(opdiff):
    script = (
        "def convert(shape_from, shape_to, array):\n    return -array.reshape(shape_from)[:, 0].transpose(0, 3, 1, 2)"
    )
    path = write("mine/format_convert/convert_NC1HWC0_to_NCHW.py", script.encode())
    for words, expected in [([], IMAGE), (["-c", "mine"], -IMAGE)]:
        assert convert(opdiff, conv(), "-f", "NCHW", *words).status == 0
        assert np.array_equal(np.load(OUT / f"{NAME}.input.0.1x5x4x3.npy"), expected)
    path.write_text("def convert(*arguments):\n    raise ValueError('no luck')")
    assert convert(opdiff, conv(), "-f", "NCHW", "-c", "mine").says("input 0", path.name, "ValueError: no luck")


@pytest.mark.parametrize(("group", "expected"), [(0, 1), (4, 4)])
def test_a_users_converter_of_weights_gets_the_groups(opdiff, group, expected):
    script = "import numpy\ndef convert(shape_from, shape_to, array, group):\n    return numpy.full(shape_to, group)"
    write("mine/format_convert/convert_FRACTAL_Z_to_NCHW.py", script.encode())
    write_dump(Path(NAME), "", [], [Tensor(np.ones((8, 2, 1, 1)), fmt="FRACTAL_Z", group=group)])
    assert convert(opdiff, NAME, "-f", "NCHW", "-c", "mine").status == 0
    assert np.array_equal(np.load(OUT / f"{NAME}.output.0.8x2x1x1.npy"), np.full((8, 2, 1, 1), expected))


@pytest.mark.parametrize(("number", "array"), [(2, np.float16([[1, 2]])), (9, np.uint32([7])), (11, np.array(True))])
def test_parse_writes_pt_by_default(opdiff, number, array):
    path = write_outputs(output(array.tobytes(), number, array.shape))
    assert opdiff.run("msprobe", "parse", "-d", path).status == 0
    result = Path("output", f"{path}.output.0.pt")
    with zipfile.ZipFile(result) as archive:
        assert archive.testzip() is None and archive.read("archive/data/0") == array.tobytes()
    (tensor,) = opdiff.run("show", result, "--json").json["tensors"]
    assert (tensor["dtype"], tensor["shape"]) == (array.dtype.name, list(array.shape) or [1])


def test_parse_follows_the_links_of_atb(opdiff):
    write_atb("0/2_Layer/0_Linear/after/outtensor0.bin", 27, [1, 2], b"\x80\x3f\x20\xc0")
    folder = Path("0/3_Add/before")
    for index, link in enumerate(["2_0_outtensor0.bin", "intensor1.bin", "7_outtensor0.bin"]):
        write_atb(folder / f"intensor{index}.bin", 27, [2, 1], link=link)
    write_atb(folder / "intensor3.bin", 0, [2], b"short")
    done = opdiff.run("msprobe", "parse", "-d", folder, "-t", "npy", "-o", OUT)
    assert np.load(OUT / "intensor0.npy").tolist() == [[1], [-2.5]]
    assert done.says("intensor1.bin", "filtered out") and done.says("intensor2.bin", "7_outtensor0.bin", "not there")
    assert done.status == 1 and done.says("intensor3.bin", "truncated")


@pytest.mark.parametrize(
    ("unit", "version", "rest", "fields"),
    [
        ("AIC", 1, [6, 16, 17, 4, 1, 0, 0, 8, 0], {"pc_start": "0x10", "block_id": 1, "status": [0, 0, 8, 0]}),
        ("AICPU", 0, [5, 6, 8], {"cpu_id": 5, "thread_id": 6, "status": 8}),
        ("SDMA", 0, [6, 16, 17, 4, 8], {"dst_addr": "0x11", "channel_id": 4, "status": 8}),
    ],
)
def test_records_become_json(opdiff, unit, version, rest, fields):
    number = ["AIC", "AIV", "AICPU", "SDMA"].index(unit)
    convert(opdiff, write_record("dump", T0, newer_record(number, 3, 2, 0, rest, version)))
    text = next(OUT.glob("*.output.0.json")).read_text()
    record = json.loads(text)
    assert text == json.dumps(record, indent=4)
    assert record["acc_list"]["acc_type"] == unit and fields.items() <= record["acc_list"]["data"].items()


def overflow(opdiff, *words):
    return opdiff.run("msaccucmp", "overflow", "-d", "dump", "-out", OUT, *words)


def test_overflow_names_the_earliest_operators(opdiff):
    tensors = [Tensor([65504, 0.1]), Tensor([[1e-7, 3e38]], "f32"), Tensor([1, 2], "i8"), Tensor([np.nan, 1])]
    write_dump(Path(f"dump/0/1/{NAME}"), "net/conv", [], tensors)
    write_dump(Path(f"dump/0/Add.elsewhere.1.2.{T0 - 1}"), "", [], tensors)
    write_record("dump/0/1", T0 + 1, older_record(task=1, stream=2, status=32))
    write_record("dump/0", T0 + 2, newer_record(1, 5, 2, 65535, [0, 0, 0, 0, 0, 8]))
    write_record("dump", T0 + 3, older_record(1, 2, 1))
    done = overflow(opdiff, "-n", "2")
    assert done.status == 0 and done.says("no dump of a task") and done.says("1 later record")
    lines = next(OUT.glob("overflow_summary_*.txt")).read_text().splitlines()
    assert lines[1:4] == ["[Conv2D] net/conv", " [AI Core][TaskId:1][StreamId:2][Status:32]", f" [timestamp:{T0 + 1}]"]
    assert lines[4:12:2] == [f" {NAME}.output.{index}.npy" for index in range(4)]
    assert [line.removeprefix(" -[Format: ND] ") for line in lines[5:12:2]] == [
        "[Shape: (2,)] [Dtype: float16] [Max: 65500.0] [Min: 0.1] [Mean: 32750.0]",
        "[Shape: (1, 2)] [Dtype: float32] [Max: 3e+38] [Min: 1e-07] [Mean: 1.5e+38]",
        "[Shape: (2,)] [Dtype: int8] [Max: 2] [Min: 1] [Mean: 1.5]",
        "[Shape: (2,)] [Dtype: float16] [Max: nan] [Min: nan] [Mean: nan]",
    ]
    assert lines[12:] == [
        "=" * 49 + "[2]" + "=" * 50,
        " [AIV][TaskId:5][StreamId:2][Status:8]",
        f" [timestamp:{T0 + 2}]",
    ]


def test_overflow_needs_a_whole_record(opdiff):
    conv()
    assert overflow(opdiff).says("holds no file Opdebug")
    path = write_record("dump", T0, older_record(1, 2, 32))
    write(path, path.read_bytes()[:-1])
    done = overflow(opdiff)
    assert done.status == 1 and done.says(path.name, "truncated")
