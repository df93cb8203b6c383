"""PyTorch HDF5 dumps through opdiff msaccucmp."""

from pathlib import Path

import h5py
import numpy as np

NPU, GPU = 10, 1
X = np.arange(1, 7, dtype=np.float32).reshape(2, 3)


def write(name, device, tensors):
    """A tensor is an array, or a dict of create_dataset's arguments, which may also have strides."""
    with h5py.File(name, "w") as file:
        for path, tensor in tensors.items():
            arguments = dict(tensor) if isinstance(tensor, dict) else {"data": tensor}
            strides = arguments.pop("strides", [])
            file.create_dataset(path, **arguments).attrs.update(Type=0, DeviceType=device, Stride=np.int64(strides))


def run(opdiff, *options):
    return opdiff.run("msaccucmp", "compare", "-m", "t.h5", "-g", "g.h5", "-out", "out", *options, folder=Path("out"))


def compare(opdiff, target, golden, *options):
    write("t.h5", NPU, target)
    write("g.h5", GPU, golden)
    return run(opdiff, *options)


def pairs(outcome):
    return [(row["NPUDumpPath"], row["GroundTruthPath"], row["MaxAbsoluteError"]) for row in outcome.rows]


def test_executions_pair_in_order_and_across_backends(opdiff):
    twins = {
        "/Add/2/input/x": "/Add/1/input/x",
        "/NpuConvolutionBackward/3/input/input": "/ThnnConvDepthwise2DBackward/2/input/self",
        "/NpuConvolutionBackward/4/input/input": "/CudnnConvolutionBackward/3/input/self",
        "/NativeBatchNormBackward/5/input/eps": "/CudnnBatchNormBackward/4/input/epsilon",
        "/NpuPool/6/output/list/0": "/CudnnPool/5/output/list/0",
        "/Add/10/input/x": "/Add/6/input/x",
    }
    target, golden = ({path: X + k for k, path in enumerate(side)} for side in (twins, twins.values()))
    assert pairs(compare(opdiff, target, golden)) == [(t, g, "0.000000") for t, g in twins.items()]


def test_what_has_no_partner_gets_a_row(opdiff):
    target = {"/A/0/input/both": X, "/A/0/input/mine": X, "/B/1/input/x": X}
    golden = {"/A/0/input/both": X, "/A/0/output/theirs": X, "/C/7/input/x": X}
    assert [(row["Index"], row["CompareFailReason"]) for row in compare(opdiff, target, golden).rows] == [
        ("0", ""),
        ("0", "No data match with /A/0/input/mine in golden dump data."),
        ("0", "No data match with /A/0/output/theirs in my dump data."),
        ("1", "No data match with op:B in golden dump data."),
        ("2", "No data match with /C/7 in my dump data."),
    ]


def test_a_target_without_inputs_needs_equal_orders(opdiff):
    golden = {"/A/0/input/x": X, "/A/0/output/y": X, "/B/1/output/y": X}
    assert pairs(compare(opdiff, {"/A/0/output/y": X, "/B/2/output/y": X}, golden)) == [
        ("/A/0/output/y", "/A/0/output/y", "0.000000"),
        ("NaN", "NaN", "NaN"),
        ("NaN", "/B/1", "NaN"),
    ]


def test_every_kind_of_storage_is_read(opdiff):
    stored = {
        "big_endian": X.astype(">f8"),
        "compressed": {"data": X, "chunks": (1, 2), "compression": "gzip"},
        "flat": X.reshape(-1).astype(np.int32),
        "strides_too_long": {"data": X, "strides": [4, 1]},
        "transposed": {"data": X.T.reshape(2, 3), "strides": [1, 2]},
    }
    golden = {f"/A/0/input/{name}": tensor for name, tensor in stored.items()}
    target = {path: {"data": X + 1, "strides": [1, 2]} for path in golden}
    assert pairs(compare(opdiff, target, golden)) == [(path, path, "1.000000") for path in golden]


def test_a_bad_dataset_spoils_only_its_row(opdiff):
    golden = {
        "/A/0/input/fine": X,
        "/A/0/input/longer": np.ones(7),
        "/A/0/input/text": np.array([b"a"] * 6),
        "/A/0/input/unwritten": {"shape": (6,), "dtype": "f4", "chunks": (2,)},
    }
    outcome = compare(opdiff, dict.fromkeys(golden, X), golden)
    reasons = [row["CompareFailReason"] for row in outcome.rows]
    assert outcome.status == 0 and reasons[0] == "" and "[2, 3] against [7]" in reasons[1]
    assert "golden's dataset is no array" in reasons[2] and "does not hold all the elements" in reasons[3]


def test_two_bool_tensors_get_only_a_cosine(opdiff):
    (row,) = compare(opdiff, {"/A/0/input/m": X > 0}, {"/A/0/input/m": X > 3}, "-alg", "0,1").rows
    assert (row["CosineSimilarity"], row["MaxAbsoluteError"]) == ("0.707107", "NaN")
    assert row["CompareFailReason"] == "Algorithm MaxAbsoluteError does not support Boolean types."


def test_links_are_reported_and_not_followed(opdiff):
    for name, device in (("t.h5", NPU), ("g.h5", GPU)):
        write(name, device, {"/A/0/input/x": X})
    with h5py.File("t.h5", "a") as file:
        file["/A/0/input/far"] = h5py.ExternalLink("g.h5", "/A/0/input/x")
        file["/A/0/input/loop"] = file["/A"]
    outcome = run(opdiff)
    assert len(outcome.rows) == 1 and outcome.says("not read", "/A/0/input/far")


def test_a_group_with_two_names_is_entered_once(opdiff):
    for name, device in (("t.h5", NPU), ("g.h5", GPU)):
        write(name, device, {"/A/0/input/x": X})
    with h5py.File("t.h5", "a") as file:
        group = file["/A/0/input"]
        for _ in range(60):
            inner = group.create_group("a")
            group["b"] = inner
            group = inner
    outcome = run(opdiff)
    assert len(outcome.rows) == 1 and outcome.says("not read", "/a/b")


def test_post_processing_saves_the_low_rows(opdiff):
    target = {"/A/0/input/good": X, "/A/0/input/a.b": -X, "/A/0/input/a_b": X * np.nan}
    assert compare(opdiff, target, dict.fromkeys(target, X), "-p", "1").status == 0
    (folder,) = Path("out").glob("result_*_filtered")
    assert len((folder / "filtered_result.csv").read_text().splitlines()) == 3 and len(list(folder.glob("*.npy"))) == 4
    assert np.array_equal(np.load(folder / "my_dump_A_0_input_a_b.npy"), -X)


def test_files_that_cannot_be_compared(opdiff):
    write("g.h5", GPU, {"/A/0/input/x": X})
    write("t.h5", GPU, {"/A/0/input/x": X})
    assert run(opdiff).says("t.h5", "must be the NPU's dump")
    write("t.h5", NPU, {"/weights": X})
    assert run(opdiff).says("t.h5", "no PyTorch dump")
    Path("t.h5").write_bytes(Path("g.h5").read_bytes()[:-20])
    outcome = run(opdiff)
    assert outcome.status == 1 and outcome.says("t.h5", "truncated") and not Path("out").exists()


def test_without_h5py_it_says_what_to_install(opdiff, monkeypatch):
    Path("bare").mkdir()
    Path("bare/h5py.py").write_text("raise ModuleNotFoundError(name='h5py')")
    monkeypatch.setenv("PYTHONPATH", "bare")
    outcome = compare(opdiff, {"/A/0/input/x": X}, {"/A/0/input/x": X})
    assert outcome.status == 1 and outcome.says("pip install h5py")
