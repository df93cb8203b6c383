"""opdiff show and opdiff convert on Ascend dumps and graphs."""

import json
from pathlib import Path

import numpy as np
import pytest
from om_files import write_om
from raw_dumps import output, write, write_atb, write_nano, write_outputs

from bench.ascend_files import T0, Net, Tensor, write_dump


def counting(*shape):
    return np.arange(np.prod(shape)).reshape(shape)


def values(outcome):
    return {tensor["key"]: tensor["values"] for tensor in outcome.json["tensors"]}


def show(opdiff, path):
    return opdiff.run("show", path, "--json", "--values")


def test_a_file_is_shown_and_converted_without_padding(opdiff):
    image, weights = counting(1, 4, 3, 5), counting(18, 5, 3, 2)
    inputs = [Tensor(image, fmt="NC1HWC0", origin="NHWC"), Tensor(weights, fmt="FRACTAL_Z")]
    write_dump(Path("renamed"), "net/conv", inputs, [Tensor(counting(2, 3), "i32")], slack=5)
    assert opdiff.run("show", "renamed").stdout == (
        "renamed: 3 tensors\n"
        "  net/conv.input.0   float16   [1, 4, 3, 5]  stored as NC1HWC0 [1, 1, 4, 3, 16]\n"
        "  net/conv.input.1   float16   [18, 5, 3, 2]  stored as FRACTAL_Z [6, 2, 16, 16]\n"
        "  net/conv.output.0  int32     [2, 3]  ND\n"
    )
    folder = opdiff.convert("renamed").folder
    assert np.array_equal(np.load(folder / "net_conv.input.0.npy"), image)
    assert np.array_equal(np.load(folder / "net_conv.input.1.npy"), weights)


@pytest.mark.parametrize(
    ("dtype", "name", "data", "expected"),
    [
        (0, "undefined", b"\x01\xff\x02", [1, -1, 2]),
        (6, "uint16", np.uint16([1, 65535]).tobytes(), [1, 65535]),
        (10, "uint64", np.uint64([1, 2**64 - 1]).tobytes(), [1, 2**64 - 1]),
        (16, "complex64", np.complex64([1j, 2]).tobytes(), [[0, 1], [2, 0]]),
        (23, "resource", np.int64([7, -1]).tobytes(), [7, -1]),
        (27, "bfloat16", b"\x80\x3f\x20\xc0", [1, -2.5]),
        (29, "uint1", b"\x80", [1, 0]),
        (33, "hifloat8", b"\x14\xef", [3, "-inf"]),
        (34, "float8_e5m2", b"\x3c\xfc", [1, "-inf"]),
        (35, "float8_e4m3fn", b"\x38\x7f", [1, "nan"]),
    ],
)
def test_dtypes(opdiff, dtype, name, data, expected):
    (tensor,) = show(opdiff, write_outputs(output(data, dtype, [2]))).json["tensors"]
    assert (tensor["dtype"], tensor["values"]) == (name, expected)


def test_hifloat8_is_widened_for_safetensors(opdiff):
    done = opdiff.convert(write_outputs(output(b"\x08\x14", 33, [2])), "--format", "safetensors")
    assert done.says("safetensors lacks", "hifloat8 as float32")
    assert values(show(opdiff, done.folder / "tensors.safetensors")) == {"op.output.0": [1, 3]}


@pytest.mark.parametrize(
    ("bad", "cause"),
    [
        (output(b"ab", 28, [4]), "type int4"),
        (output(b"ab", 41, [4]), "type hifloat4"),
        (output(b"ab", 77, [2]), "unknown dtype 77"),
        (output(b"ab", 4, [2**40, 2**40]), "impossible shape"),
        (output(b"ab", 4, [2**64 - 1]), "impossible shape [-1]"),
        (output(b"ab", 4, [2**39]), "needs 549755813888 bytes, but the header gives it 2"),
        (output(b"ab", 4, [2**39], size=2**64 - 1), "truncated at byte"),
    ],
)
def test_a_bad_tensor_spoils_only_itself(opdiff, bad, cause):
    shown = show(opdiff, write_outputs(output(b"\x05", 4, [1]), bad))
    assert shown.status == 2 and shown.says("output 1", cause)
    assert values(shown) == {"op.output.0": [5]}


@pytest.mark.parametrize(("layout", "original", "cause"), [(77, [2], "layout 77"), (3, [], "no logical shape")])
def test_what_cannot_be_untiled_is_given_as_stored(opdiff, layout, original, cause):
    shown = show(opdiff, write_outputs(output(bytes(8), 4, [1, 1, 1, 1, 8], layout, original)))
    assert shown.says("output 0", cause) and shown.json["tensors"][0]["shape"] == [1, 1, 1, 1, 8]


def test_the_format_word_holds_groups(opdiff):
    tiles = np.diag(np.arange(16, dtype=np.uint8)).tobytes()
    word = 4 | 3 << 8 | 5 << 24
    shown = show(opdiff, write_outputs(output(tiles, 4, [1, 1, 16, 16], word, [3, 1, 1, 1])))
    assert values(shown) == {"op.output.0": [0, 1, 2]}


def test_the_latest_file_wins_and_a_damaged_one_is_told_of(opdiff):
    for value, time, device in [(1, T0, 7), (2, T0 + 1, 0)]:
        write_outputs(output(bytes([value]), 4, []), path=f"dump/Op.a.1.2.{time}.0.0.0.{device}")
    write(f"dump/Op.b.2.2.{T0}", b"\xff" * 40)
    write("dump/notes.txt", b"")
    shown = show(opdiff, "dump")
    assert values(shown) == {"a.output.0": [2]}
    assert shown.status == 2 and shown.says("Op.b.2.2", "not an operator dump") and shown.says("skipped", "notes.txt")


@pytest.mark.parametrize(
    ("text", "encoding"), [("{},{}\n", "ascii"), ('"{}";"{}"\r\n', "utf-8-sig"), ("{}\t{}", "utf-16")]
)
def test_mapping_csv_names_numbered_files(opdiff, text, encoding):
    for number in ("123", "456"):
        write_outputs(output(b"\x05", 4, []), path=f"dump/{number}")
    write("dump/mapping.csv", text.format("123", f"Op.long.1.2.{T0}").encode(encoding))
    shown = show(opdiff, "dump")
    assert values(shown) == {"long.output.0": [5]} and shown.says("mapping.csv does not list", "456")


def sliced(manual, drop=(), axis=2):
    net, truth = Net(Path(), 1), counting(12, 20, 13, 2) % 1000
    net.sliced("op", "Add", [], net.out("op", truth.shape, "NC1HWC0", device=truth), axis, 12, manual, drop)
    return truth


@pytest.mark.parametrize("manual", [False, True])
@pytest.mark.parametrize("axis", [0, 2])
def test_slices_are_joined_in_order(opdiff, manual, axis):
    truth = sliced(manual, axis=axis)
    assert list(values(show(opdiff, "target")).values()) == [truth.ravel().tolist()]


@pytest.mark.parametrize("manual", [False, True])
def test_missing_slices_are_named(opdiff, manual):
    sliced(manual, drop=(0, 10))
    assert opdiff.run("show", "target").says("op ran in 12 slices", "2 are missing (slice 0 and 10)")


def test_an_earlier_execution_does_not_stand_in_for_a_missing_slice(opdiff):
    sliced(manual=False, drop=(3,))
    path = min(Path("target").iterdir())
    write(path.with_name(path.name.replace(".17", ".16")), path.read_bytes())
    assert opdiff.run("show", "target").says("1 is missing (slice 3)")


def test_the_last_execution_is_not_completed_from_the_one_before(opdiff):
    sliced(manual=False)
    paths = sorted(Path("target").iterdir())
    for path in paths:
        write(path.with_name(path.name.replace(".17", ".16")), path.read_bytes())
    paths[0].unlink()
    assert opdiff.run("show", "target").says("1 is missing")


def test_other_json_is_no_plan_of_slices(opdiff):
    for thread in range(2):
        write_dump(Path(f"dump/Op.op.1.2.{T0}.4.0.{thread}.0"), "op", [], [Tensor([thread])], attr={"other": 1})
    assert opdiff.run("show", "dump").says("no header says how they fit")


def test_automatic_slices_take_their_shapes_from_the_plan(opdiff):
    edges = [(0, 2), (2, 3)]
    ranges = [[[{"lower": lower, "higher": higher}]] for lower, higher in edges]
    plan = {"threadMode": True, "slice_instance_num": 2, "outputCutList": [[2]], "output_tensor_slice": ranges}
    for thread, (lower, higher) in enumerate(edges):
        part = Tensor(range(3), "i8", stored=np.arange(lower, higher))
        part.shape = [3]
        write_dump(Path(f"dump/Op.op.1.2.{T0}.4.0.{thread}.0"), "op", [], [part], attr=plan)
    assert values(show(opdiff, "dump")) == {"op.output.0": [0, 1, 2]}
    opdiff.run("msaccucmp", "convert", "-d", "dump", "-out", "parts")
    assert [np.load(path).tolist() for path in sorted(Path("parts").iterdir())] == [[0, 1], [2]]


def test_a_cut_slice_is_named_and_an_earlier_execution_is_left_out(opdiff):
    truth = sliced(manual=False)
    path = min(Path("target").iterdir())
    write(path.with_name(path.name.replace(".17", ".16")), b"an older file")
    assert list(values(show(opdiff, "target")).values()) == [truth.ravel().tolist()]
    write(path, path.read_bytes()[:-1])
    assert opdiff.run("show", "target").says(path.name, "truncated")


def test_an_atb_file_is_a_tensor_file(opdiff):
    assert values(show(opdiff, write_atb("intensor0.bin", 4, [1, 2], b"\n\x07"))) == {"": [10, 7]}


@pytest.mark.parametrize(
    ("number", "data", "expected"),
    [
        (33, np.float16([1, 2, 3, 4]).tobytes(), [[1, 2], [3, 4]]),
        (34, b"\x08\x14", [1, 3]),
        (35, b"\x3c\xc0", [1, -2]),
        (36, b"\x38\xc0", [1, -2]),
        (37, b"\x7f\x81", [1, 4]),
    ],
)
def test_the_newer_dtypes_of_atb_and_nano_files(opdiff, number, data, expected):
    assert values(show(opdiff, write_atb("intensor0.bin", number, [2], data))) == {"": expected}
    assert values(show(opdiff, write_nano(number, [2], data))) == {"op.output.0": expected}


@pytest.mark.parametrize(("number", "name"), [(38, "float6_e3m2"), (41, "float4_e1m2"), (42, "hifloat4")])
def test_a_type_under_a_byte_is_named_in_atb_and_nano_files(opdiff, number, name):
    for path in write_atb("intensor0.bin", number, [2], b"ab"), write_nano(number, [2], b"ab"):
        assert opdiff.run("show", path).says(name, "cannot decode")


@pytest.mark.parametrize(
    ("shape", "layout", "c0"),
    [
        ((8, 1), "FRACTAL_NZ", 16),
        ((3, 16, 1), "FRACTAL_NZ", 8),
        ((1, 8), "FRACTAL_NZ", 16),
        ((2, 20, 35), "FRACTAL_NZ_C0_16", 16),
        ((20, 35), "FRACTAL_NZ_C0_32", 32),
        ((32, 32), "FRACTAL_Z", 16),
        ((5, 9), "FRACTAL_Z", 32),
    ],
)
def test_matrices_keep_their_rows_and_columns(opdiff, shape, layout, c0):
    truth = counting(*shape)
    write_dump(Path("dump"), "op", [], [Tensor(truth, "i32", layout, "ND", c0)])
    assert opdiff.run("show", "dump").says(f"stored as {layout} [")
    assert np.array_equal(np.load(opdiff.convert("dump").folder / "op.output.0.npy"), truth)
    opdiff.run("msaccucmp", "convert", "-d", "dump", "-f", "ND", "-out", "arrays")
    assert np.array_equal(np.load(*Path("arrays").iterdir()), truth)


def test_graphs(opdiff):
    net = Net(Path(), 1)
    net.op("conv", "Conv2D", [], [net.out("relu", (1, 5, 2, 2), "NC1HWC0")], ["conv", "relu"])
    net.inserted("trans", "TransData", "conv", "NCHW")
    net.finish()
    write_om(Path("net.om"), json.loads(Path("graph.json").read_text()))
    converted = opdiff.convert("net.om").folder / "net.json"
    for path in ("graph.json", "net.om", converted):
        assert opdiff.run("show", path).stdout == (
            f"{path}: 2 operators in graph net\n"
            "  conv  Conv2D\n"
            "    stands for conv and relu\n"
            "    output 0  float16 [1, 5, 2, 2]  stored as NC1HWC0 [1, 1, 2, 2, 16]\n"
            "  trans  TransData\n"
            "    added by the compiler\n"
            "    output 0  float16 [1, 5, 2, 2]  NCHW\n"
        )
    conv, trans = opdiff.run("show", "net.om", "--json").json["operators"]
    assert (conv["originals"], conv["outputs"][0]["layout"], trans["inputs"]) == (
        ["conv", "relu"],
        "NC1HWC0",
        ["conv:0"],
    )
    assert opdiff.run("show", "net.om", "--values").says("leave out --values")
    assert opdiff.run("convert", "graph.json", "-o", ".").says("would be replaced")
