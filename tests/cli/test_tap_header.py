"""include/opdiff/tap.h, compiled as C and as C++, writes recordings that opdiff reads."""

import fcntl
import itertools
import json
import os
import struct
import subprocess
from pathlib import Path

import numpy as np
import pytest
from dumps import noise
from manual import ROOT

DTYPES = "bool uint8 uint16 uint32 uint64 int8 int16 int32 int64 float16 bfloat16 float32 float64".split()  # noqa: SIM905
COMPILERS = {
    "c": "cc -std=c99 -O2 -Wstrict-prototypes",
    "c++": "c++ -x c++ -std=c++11 -fsanitize=address,undefined -fno-sanitize-recover=all",
}
WARNINGS = "-Wall -Wextra -Wpedantic -Wshadow -Wconversion -Wcast-qual -Werror"
X = noise(6, 40)
_numbers = itertools.count()
pytestmark = pytest.mark.usefixtures("opdiff")  # It gives each test a folder.


@pytest.fixture(scope="session", params=COMPILERS)
def engine(request, tmp_path_factory):
    """Runs the commands of stand_in/engine.c, and gives the errors."""
    program = tmp_path_factory.mktemp("engine") / "engine"
    words = f"{COMPILERS[request.param]} {WARNINGS}".split()
    subprocess.run([*words, "-I", ROOT / "include", ROOT / "tests/cli/stand_in/engine.c", "-o", program], check=True)

    def run(*commands):
        words = [word for command in commands for word in (command.split() if isinstance(command, str) else command)]
        done = subprocess.run([program, *words], capture_output=True, text=True, timeout=120, check=False)
        assert (done.returncode, done.stderr) == (-9 if "kill" in commands else 0, "")
        return done.stdout.splitlines()

    return run


def tap(name, array, view=None, dtype=None):
    """`view` is a function that takes a strided part of the array."""
    array.tofile(file := f"data{next(_numbers)}")
    part = view(array) if view else array
    shape, strides = (",".join(map(str, numbers)) for numbers in (part.shape, part.strides))
    code, offset = DTYPES.index(dtype or array.dtype.name), part.ctypes.data - array.ctypes.data
    return ["tap", name, str(code), file, str(offset), shape, strides if view else "-"]


def records(root, step=0):
    return json.loads(Path(root, f"step{step}/rank0/recording.json").read_text(encoding="utf-8"))["records"]


def stored(root, record):
    data = Path(root, "step0/rank0", record["file"]).read_bytes()
    start = 8 + struct.unpack_from("<Q", data)[0]
    header = json.loads(data[8:start])
    assert start + max(entry["data_offsets"][1] for entry in header.values()) == len(data)
    begin, end = header[record["key"]]["data_offsets"]
    return data[start + begin : start + end]


def contents(root):
    return {path: path.read_bytes() for path in Path(root).rglob("*") if path.is_file()}


def test_the_first_wrong_tap_is_named_with_its_line(opdiff, engine):
    for folder, scale in ("golden", 1), ("deep/down/target", 2):
        later = tap("z", X), tap("m", X), tap("m", scale * X), tap("a", scale * X)
        assert engine(f"open {folder} 0 1", tap("m", X), "step", "step", *later, "step", "close") == []
    assert sorted(os.listdir("golden")) == ["step0", "step2"]
    outcome = opdiff.compare("deep/down/target")
    assert outcome.blamed == ["m.1.debug"] and outcome.says("step 2") and outcome.says("stand_in/engine.c:")


def test_every_type_with_its_statistics(opdiff, engine):
    arrays = {name: (abs(X) * 20 - 30 * ("u" not in name)).astype(name) for name in DTYPES if name != "bfloat16"}
    arrays["bfloat16"] = (X.view(np.uint32) >> 16 << 16).view(np.float32)
    given = {**arrays, "bfloat16": (X.view(np.uint32) >> 16).astype(np.uint16)}
    assert engine("open run 0 1", *(tap(name, given[name], dtype=name) for name in DTYPES), "close") == []
    for name, record in zip(DTYPES, records("run").values(), strict=True):
        wide = arrays[name].astype(np.float64)
        assert (record["dtype"], stored("run", record)) == (f"torch.{name}", given[name].tobytes())
        assert [record[key] for key in ("Max", "Min", "Mean")] == pytest.approx([wide.max(), wide.min(), wide.mean()])
        assert record.get("Norm") == (pytest.approx(np.linalg.norm(wide), 1e-14) if "float" in name else None)
    assert opdiff.compare("run", "run").counts["compared"] == len(DTYPES)


def test_extreme_numbers(opdiff, engine):
    arrays = [np.array(numbers) for numbers in ([1, np.nan], [-np.inf, 1], [1e-150, 0], [1e150, 1], [0.0, 0])]
    arrays += [np.array(numbers, np.float16) for numbers in ([6e-8, -3e-5], [np.inf, 65504], [np.nan, 0])]
    assert engine("open run 0 1", *(tap("x", array) for array in arrays), "close") == []
    for array, record in zip(arrays, records("run").values(), strict=True):
        wide = array.astype(np.float64)
        expected = [wide.max(), wide.min(), wide.mean(), np.linalg.norm(wide)]
        np.testing.assert_allclose([record[key] for key in ("Max", "Min", "Mean", "Norm")], expected, 1e-14)
    assert opdiff.compare("run", "run").verdict == "identical"


def test_shapes_and_strides(opdiff, engine):
    array = noise(30, 20, 50)
    views = [
        None,
        lambda x: x.transpose(2, 0, 1),
        lambda x: x[::-2, 3:, ::-1],
        lambda x: np.broadcast_to(x[0, 0], (4, 50)),
        lambda x: x[:, :0],
        lambda x: x[1, 2, 3, ...],
    ]
    assert engine("open run 0 1", *(tap("x", array, view) for view in views), "close") == []
    for view, record in zip(views, records("run").values(), strict=True):
        part = view(array) if view else array
        assert (record["shape"], stored("run", record)) == (list(part.shape), part.tobytes())
    assert opdiff.compare("run", "run").verdict == "identical"


def test_any_name_is_safe(opdiff, engine):
    names = ['"},\n\\', "../../up", "%s%n", "é层😀", "x" * 70000, "Module.a.forward", "__metadata__", "\x01\x7f"]
    broken = [b"\xff", b"\\xff", b"\xe5\xb1", b"\xed\xa0\x80", b"\xc0\x80", b"\xf4\x90\x80\x80"]
    assert engine("open run 0 1", *(tap(name, X) for name in [*names, *broken]), "close") == []
    spelt = [name.decode(errors="backslashreplace") for name in broken]
    expected = [f"{name}.{int(n == len(names) + 1)}.debug" for n, name in enumerate([*names, *spelt])]
    assert list(records("run")) == expected
    outcome = opdiff.compare("run", "run")
    assert (outcome.verdict, outcome.counts["compared"]) == ("identical", len(expected))


def test_many_taps_fill_several_files(opdiff, engine):
    rest = tap("", X)[2:]
    assert engine("open run 0 1", *(["tap", f"x{n % 1000}", *rest] for n in range(3000)), "close") == []
    assert list(records("run"))[-1] == "x999.2.debug" and len(os.listdir("run/step0/rank0")) > 2
    outcome = opdiff.compare("run", "run")
    assert (outcome.verdict, outcome.counts["compared"]) == ("identical", 3000)


@pytest.mark.parametrize(
    ("ending", "error"),
    [
        (["kill"], None),
        (["step", "kill"], None),
        (["fail why", "close"], "close: the recording is not open"),
        (["step", ["fail", ""]], None),
        ([["tap", "", "11", "-", "0", "0", "-"], "close"], "close: a tap has no name"),
        (["tap y 13 - 0 0 -", "step", "close"], "close: tap y: 13 is no opdiff_dtype"),
        (["tap y 11 - 0 2 -", "close"], "close: tap y: its data is NULL"),
        (["tap y 11 - 0 2,-1 -", "close"], "close: tap y: has an impossible shape"),
        ([f"tap y 11 - 0 {2**40},{2**40} -", "close"], "close: tap y: has an impossible shape"),
        ([f"tap y 11 - 0 {'1,' * 16}1 -", "close"], "close: tap y: has an impossible shape"),
        (["limit 67000", "tap y 11 big 0 9000 -", "close"], "cannot be written (File too large)"),
    ],
)
def test_a_run_that_fails_is_read_and_cannot_pass(opdiff, engine, ending, error):
    noise(9000).tofile("big")
    engine("open golden 0 1", tap("x", X), "close")
    errors = engine("open target 0 1", tap("x", X), *ending)
    assert error in errors[-1] if error else not errors
    outcome = opdiff.compare()
    assert (outcome.verdict, outcome.counts["compared"]) == ("incomplete", 1)


@pytest.mark.parametrize(
    "earlier", ["step0/rank0/recording.json", "step7/rank3/recording.json", "step1/proc9/dump.json"]
)
def test_it_overwrites_nothing(engine, earlier):
    Path("run", earlier).parent.mkdir(parents=True)
    Path("run", earlier).write_text("earlier")
    errors = engine("open run 0 2", tap("x", X), "step", "close")
    assert len(errors) == 4 and all("run: already holds a recording" in error for error in errors)
    assert contents("run") == {Path("run", earlier): b"earlier"}


def test_ranks_share_a_folder_but_not_a_rank(opdiff, engine):
    assert engine("open run 1 2", tap("x", X), "close") == []
    with open("run/.recording-rank0-of-2.lock", "w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        assert "another process is recording" in engine("open run 0 2", "close")[0]
    assert engine("open run 0 2", tap("x", X), "close") == []
    assert os.listdir("run") == ["step0"] and opdiff.compare("run", "run").counts["compared"] == 2


def test_mistakes_in_opening(opdiff, engine):
    Path("file").touch()
    assert "file/run/" in engine("open file/run 0 1", tap("x", X), "close")[-1]
    assert "no rank 1 of 1" in engine("open run 1 1", "step", "close")[-1]
    assert "has no name" in engine(["open", "", "0", "1"], "close")[-1]
    assert "is not open" in engine(tap("x", X))[0]
