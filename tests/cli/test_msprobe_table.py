"""The compatible table's file names, columns and cell text."""

import re
import zlib
from pathlib import Path

import numpy as np
import pytest
from dumps import Record, call, floats, three_ops, write_pair

FIRST = (
    "NPU Name,Bench Name,NPU Dtype,Bench Dtype,NPU Tensor Shape,Bench Tensor Shape,"
    "NPU Requires_grad,Bench Requires_grad"
)
DIFFS = "Max diff,Min diff,Mean diff,L2norm diff,MaxRelativeErr,MinRelativeErr,MeanRelativeErr,NormRelativeErr"
METRICS = "Cosine,EucDist,MaxAbsErr,MaxRelativeErr,One Thousandth Err Ratio,Five Thousandths Err Ratio"
STATISTICS = "NPU max,NPU min,NPU mean,NPU l2norm,Bench max,Bench min,Bench mean,Bench l2norm"
LAST = "Requires_grad Consistent,Result,Err_message,NPU_Stack_Info"
NAME = "Torch.f.0.forward.input.0"


def write_inputs(target, golden, task):
    write_pair([call("Torch.f", [target], [])], [call("Torch.f", [golden], [])], task)


def cells(row, columns):
    return ",".join(row[column] for column in columns.split(","))


def crc(content):
    return f"{zlib.crc32(content):08x}"


@pytest.mark.parametrize(
    ("task", "columns", "measures"),
    [
        (
            "statistics",
            f"{DIFFS},{STATISTICS},{LAST}",
            "4.0,3.0,3.5,5.0,100.0%,100.0%,100.0%,100.0%,8.0,6.0,7.0,10.0,4.0,3.0,3.5,5.0,True,pass,[],N/A",
        ),
        (
            "tensor",
            f"{METRICS},{STATISTICS},{LAST},Data_name",
            f"1.0,5.0,4.0,1.0,0.0,0.0,8.0,6.0,7.0,10.0,4.0,3.0,3.5,5.0,True,pass,[],N/A,\"['{NAME}.pt', '{NAME}.pt']\"",
        ),
        (
            "md5",
            f"NPU MD5,BENCH MD5,{LAST}",
            f"{crc(floats(6, 8))},{crc(floats(3, 4))},True,error,"
            '"[""error: The CRC-32 value of NPU differs from that of the bench.""]",N/A',
        ),
    ],
    ids=["statistics", "tensor", "md5"],
)
def test_whole_file(opdiff, task, columns, measures):
    write_inputs(floats([6, 8]), floats([3, 4]), task)
    described = f'{NAME},{NAME},torch.float32,torch.float32,"[1, 2]","[1, 2]",False,False'
    assert opdiff.msprobe().tables[0].read_bytes().decode() == f"{FIRST},{columns}\n{described},{measures}\n"


def test_file_names(opdiff):
    target, golden = write_pair(three_ops(), three_ops(), rank=3)
    (of_files,) = opdiff.msprobe(target / "dump.json", golden / "dump.json").tables
    (of_folders,) = opdiff.msprobe("target/step0", "golden/step0").tables
    assert re.fullmatch(r"out0/compare_result_\d{14}\.csv", str(of_files))
    assert re.fullmatch(r"out1/compare_result_rank3_\d{14}\.csv", str(of_folders))


def test_default_folder_keeps_earlier_tables(opdiff):
    write_pair(three_ops(), three_ops())
    for _ in range(3):
        opdiff.run("msprobe", "compare", "-tp", "target", "-gp", "golden")
    assert len(list(Path("output").iterdir())) == 3


def test_screen_gives_counts_and_the_main_command(opdiff):
    write_pair(three_ops(fault=3), three_ops())
    table = opdiff.msprobe(Path("target").rename("my run"))
    assert table.says(table.tables[0]) and table.says("7 rows: 6 pass, 0 warning, 1 error")
    assert table.says("opdiff 'my run' golden")


@pytest.mark.parametrize(
    ("value", "expected", "checksum"),
    [
        (None, "None,None,None", "N/A"),
        (3, "<class 'int'>,[],3", crc(b"3")),
        (2**70, f"<class 'int'>,[],{2**70}", crc(b"%d" % 2**70)),
        (1e-5, "<class 'float'>,[],1e-05", crc(b"1e-05")),
        (3e20, "<class 'float'>,[],3e+20", crc(b"3e+20")),
        (True, "<class 'bool'>,[],True", crc(b"True")),
        ("mean", "<class 'str'>,[],mean", crc(b"mean")),
        (slice(1, 3), "slice,(3,),None", crc(b"[1, 3, None]")),
        (Record(type="ellipsis", value="..."), "ellipsis,[],...", crc(b"...")),
        (Record(type="torch.Size", value=[4, 3]), "torch.Size,[4, 3],None", crc(b"[4, 3]")),
        (Record(type="torch.dtype", value="torch.int8"), "<class 'str'>,[],torch.int8", crc(b"torch.int8")),
        (Record(type="torch.memory_format", format="channels_last"), "<class 'NoneType'>,[],None", "00000000"),
        (Record(type="torch.ProcessGroup", group_ranks=[0, 1]), "torch.ProcessGroup,[],[0, 1]", "[0, 1]"),
        ({"dst": 2}, "int,[],2", "2"),
        (np.array([True, False]), "torch.bool,[2],True", crc(b"\1\0")),
        (floats(), "torch.float32,[0],None", "00000000"),
    ],
)
def test_description_of_each_kind_of_value(opdiff, value, expected, checksum):
    ops = [call("Torch.f", [value], [floats(1)])]
    write_pair(ops, ops, "statistics", rank=0)
    write_pair(ops, ops, "md5", rank=1)
    row = opdiff.msprobe("target/step0/rank0").rows[0]
    assert (cells(row, "NPU Dtype,NPU Tensor Shape,NPU max"), row["Result"]) == (expected, "pass")
    row = opdiff.msprobe("target/step0/rank1").rows[0]
    assert (row["NPU MD5"], row["Result"]) == (checksum, "pass")


def test_order_and_names_of_rows(opdiff):
    x = floats(1)
    ops = [call("Torch.f", [[x, [], x], {"k": x}], [x], kwargs={"dim": 1, "empty": {}}, parameters={"w": x})]
    write_pair(ops, ops, "statistics")
    slots = [row["NPU Name"].removeprefix("Torch.f.0.forward.") for row in opdiff.msprobe().rows]
    assert slots == ["input.0.0", "input.0.2", "input.1.k", "input.dim", "parameters.w", "output.0"]


@pytest.mark.parametrize(
    ("target", "golden", "expected"),
    [
        (np.nan, np.nan, "0,0"),
        (-0.0, 0.0, "0,0"),
        (0, 0.0, "0,0"),
        (0.1 * 3, 0.1, f"{0.1 * 3 - 0.1},{abs((0.1 * 3 - 0.1) / 0.1 * 100)}%"),
        (0.375, 0.125, "0.25,200.0%"),
        ("3", 2, "1.0,50.0%"),
        (1.5, 0.0, "1.5,inf"),
        ("npu:0", "cuda:0", "N/A,N/A"),
        (True, False, "Diff,Diff"),
        (None, 1.0, "Diff,Diff"),
        (np.nan, 1.0, "Nan,Nan"),
        (np.inf, 1.0, "inf,inf"),
        (1.0, -np.inf, "inf,inf"),
        (1.0, np.inf, "-inf,-inf"),
    ],
)
def test_statistics_diffs(opdiff, target, golden, expected):
    write_inputs(target, golden, "statistics")
    assert cells(opdiff.msprobe().rows[0], "Max diff,MaxRelativeErr") == expected


@pytest.mark.parametrize(
    ("target", "golden", "expected"),
    [
        pytest.param(floats(0, 0), floats(0, 0), "1.0,0.0,0.0,0.0,1.0,1.0", id="zeros"),
        pytest.param(floats(0, 0), floats(3, 4), "Nan,5.0,4.0,1.0,0.0,0.0", id="zero norm"),
        pytest.param(floats(1, 1), floats(1, 0), "0.707106781187,1.0,1.0,8388608.0,0.5,0.5", id="zero in golden"),
        pytest.param(floats(513), floats(512), "1.0,1.0,1.0,0.001953125,0.0,1.0", id="one element"),
        pytest.param(floats([3, 4]), floats(3, 4), "1.0,0.0,0.0,0.0,1.0,1.0", id="axis of one"),
        pytest.param(floats(np.nan, 2), floats(np.nan, 2), "1.0,0.0,0.0,0.0,1.0,1.0", id="nan in one place"),
        pytest.param(floats(np.nan, 2), floats(2, np.nan), ",".join(["N/A"] * 6), id="nan in two places"),
        pytest.param(floats(1, 2), floats(1, 2, 3), ",".join(["shape unmatched"] * 6), id="shapes"),
        pytest.param(floats(), floats(), ",".join(["unsupported"] * 6), id="empty"),
        pytest.param(1, 1, ",".join(["unsupported"] * 6), id="no file"),
    ],
)
def test_tensor_metrics(opdiff, target, golden, expected):
    write_inputs(target, golden, "tensor")
    assert cells(opdiff.msprobe().rows[0], METRICS) == expected


@pytest.mark.parametrize(
    ("target", "golden", "largest"),
    [
        pytest.param(np.complex64([1, 2 + 1j]), np.complex64([1, 2]), 1, id="imaginary part"),
        pytest.param(np.int64([2**60 + 1, 1]), np.int64([2**60, 1]), 1, id="large integers"),
        pytest.param(np.uint8(1), np.uint8(2), 1, id="one uint8"),
        pytest.param(np.float16(60000), np.float16(-60000), 120000, id="one float16"),
        pytest.param(floats(np.inf), floats(np.inf), 0, id="equal infinities"),
        pytest.param(np.float64([1, 4]), floats(1, 2), 2, id="float64 and float32"),
        pytest.param(np.int32([1, 4]), np.int64([1, 2]), 2, id="int32 and int64"),
    ],
)
def test_differences_are_not_lost_to_the_dtype(opdiff, target, golden, largest):
    write_inputs(target, golden, "tensor")
    assert float(opdiff.msprobe().rows[0]["MaxAbsErr"]) == largest


def test_unwritten_rows_of_a_grouped_matmul_are_left_out(opdiff):
    def grouped(tail):
        return [
            call("NPU.npu_grouped_matmul", [], [floats([1, 2], [3, 4], tail)], kwargs={"group_list": np.int64([1, 2])})
        ]

    write_pair(grouped([9, 9]), grouped([0, 0]))
    assert opdiff.msprobe().rows[1]["MaxAbsErr"] == "0.0"


@pytest.mark.parametrize(
    ("task", "column", "cell"), [("statistics", "Max diff", "N/A"), ("tensor", "Cosine", "unsupported")]
)
def test_rows_without_a_partner(opdiff, task, column, cell):
    shared = three_ops()
    write_pair([call("Torch.extra", [floats(1)], []), *shared], [call("Torch.other", [floats(2)], []), *shared], task)
    first, *_, last = opdiff.msprobe().rows
    shown = f"NPU Name,Bench Name,NPU max,Bench max,{column},Result"
    assert cells(first, shown) == f"Torch.extra.0.forward.input.0,N/A,1.0,N/A,{cell},warning"
    assert cells(last, shown) == f"N/A,Torch.other.0.forward.input.0,N/A,2.0,{cell},warning"
    assert "only NPU" in first["Err_message"] and "only Bench" in last["Err_message"]
