"""msaccucmp's metric cells, users' algorithms and the advisor."""

from pathlib import Path

import numpy as np
import pytest
from ascend_nets import Net, msaccucmp

from bench import ascend_files

INF, NAN = np.inf, np.nan


def compare_arrays(opdiff, target, golden, *options):
    np.save("t.npy", target)
    np.save("g.npy", golden)
    return opdiff.run("msaccucmp", "compare", "-m", "t.npy", "-g", "g.npy", *options)


def cells(outcome):
    assert outcome.status == 0, outcome.text
    return dict(line.split(": ", 1) for line in outcome.stdout.splitlines()[:-1])


def compare_chain(opdiff, layers, *options):
    """Each layer is an operator's type and the arguments of its output."""
    net = ascend_files.Net(Path(), 1)
    for k, (kind, more) in enumerate(layers):
        out = net.out(f"op{k}", (3,), **more)
        net.op(f"op{k}", kind, [], [out], dump=False)
        ascend_files.write_dump(net.dir / net.file_name(kind, f"op{k}"), f"op{k}", [], [out[0]])
    net.finish()
    words = ["compare", "-m", "target", "-g", "golden", "-f", "graph.json", "-out", "out", *options]
    return opdiff.run("msaccucmp", *words, folder=Path("out"))


def write_script(name, body):
    Path("custom/algorithm").mkdir(parents=True, exist_ok=True)
    Path(f"custom/algorithm/alg_{name}.py").write_text(body)


def distribution(x):
    weights = np.maximum((x - x.min()) / (x.max() - x.min()), 2.0**-23)
    return weights / weights.sum()


def test_the_ten_metrics_agree_with_numpy(opdiff):
    random = np.random.default_rng(1)
    golden = random.standard_normal(5000).astype(np.float32)
    target = (golden + 0.5 + 0.3 * random.standard_normal(5000)).astype(np.float16)
    got = cells(compare_arrays(opdiff, target, golden))
    t, g = target.astype(float), golden.astype(float)
    d, r, p, q = abs(t - g), abs(t / g - 1), distribution(t), distribution(g)
    assert got.pop("StandardDeviation") == f"({t.mean():.3f};{t.std():.3f}),({g.mean():.3f};{g.std():.3f})"
    assert {title: float(cell) for title, cell in got.items()} == pytest.approx(
        {
            "CosineSimilarity": t @ g / np.linalg.norm(t) / np.linalg.norm(g),
            "MaxAbsoluteError": d.max(),
            "AccumulatedRelativeError": r.sum(),
            "RelativeEuclideanDistance": np.linalg.norm(d) / np.linalg.norm(g),
            "KullbackLeiblerDivergence": p @ np.log(p / q),
            "MeanAbsoluteError": d.mean(),
            "RootMeanSquareError": np.sqrt((d * d).mean()),
            "MaxRelativeError": r.max(),
            "MeanRelativeError": r.mean(),
        },
        abs=6e-7,
    )


# As msaccucmp 26.2.0 prints them, without the deviation's cell and trailing zeros.
@pytest.mark.parametrize(
    ("target", "golden", "expected"),
    [
        ([1, 2, 3], [1, NAN, 4], "nan nan 0.25 nan nan nan nan 0.25 0.083333"),
        ([1, 2, 3], [1, INF, 4], "nan inf 1.25 nan nan inf inf 1 0.416667"),
        ([0, 0, 0], [1, NAN, 4], "NaN nan 2 nan nan nan nan 1 0.666667"),
        ([1, NAN, 3], [0, 0, 0], "NaN nan 0 0 nan nan nan 0 0"),
        ([0, 0, 0], [0, 0, 0], "1 0 0 0 0 0 0 0 0"),
        ([1, INF, 2], [1, INF, 3], "nan nan nan nan nan nan nan nan nan"),
        ([1, INF, 2], [1, 0, 3], "nan inf 0.333333 inf nan inf inf 0.333333 0.111111"),
        ([NAN], [1], "1 nan nan nan nan nan nan nan nan"),
        ([5, 5, 5], [1, 2, 3], "0.92582 4 6.166667 1.439246 4.85203 3 3.109126 4 2.055556"),
        ([], [], "1 NaN 0 0 NaN nan nan NaN nan"),
    ],
)
def test_unusual_values(opdiff, target, golden, expected):
    got = cells(compare_arrays(opdiff, np.float32(target), np.float32(golden), "-alg", *"012346789"))
    assert [cell.rstrip("0").rstrip(".") for cell in got.values()] == expected.split()


def test_integers_are_exact_and_large_values_keep_their_cosine(opdiff):
    assert cells(compare_arrays(opdiff, [2**62 + 1, 0], [2**62, 0]))["MeanAbsoluteError"] == "0.500000"
    large = np.float32([1e20, 2e20])
    assert cells(compare_arrays(opdiff, large, large))["CosineSimilarity"] == "1.000000"


def test_columns_come_as_chosen_and_max_cuts(opdiff):
    got = cells(compare_arrays(opdiff, [1, 2, 9], [1, 3, 0], "-alg", "6,MaxAbsoluteError,6", "-max", "2"))
    assert list(got.items()) == [("MeanAbsoluteError", "0.500000"), ("MaxAbsoluteError", "1.000000")]


def test_arrays_need_one_shape(opdiff):
    outcome = compare_arrays(opdiff, np.zeros((2, 3)), np.zeros((3, 2)))
    assert outcome.status == 1 and outcome.says("t.npy", "[2, 3]", "[3, 2]")


def test_file_compare_writes_eight_metrics(opdiff):
    all_ten = cells(compare_arrays(opdiff, [1, 2, 3], [1, 2, 4]))
    assert opdiff.run("msaccucmp", "file_compare", "-m", "t.npy", "-g", "g.npy", "-out", "out").status == 0
    (file,) = Path("out").iterdir()
    del all_ten["KullbackLeiblerDivergence"], all_ten["StandardDeviation"]
    assert file.match("file_result_*.txt") and file.read_text() == "".join(f"{k}: {v}\n" for k, v in all_ten.items())


def test_a_script_gets_flat_float32_and_its_options(opdiff):
    write_script("Show", "def compare(t, g, a): return f'{t.dtype} {t} {g} {a.k} {a.shape_type.name}', 'why'")
    write_script("CosineSimilarity", "def compare(t, g, a): return 'mine', ''")
    outcome = compare_arrays(opdiff, [[1, 2], [3, 4]], [[5, 6], [7, 8]], "-c", "custom", "-a", "Show:k=v", "-max", "3")
    got = cells(outcome)
    assert len(got) == 11 and got["CosineSimilarity"] == "mine" and "why" in outcome.stderr
    assert got["Show"] == "float32 [1. 2. 3.] [5. 6. 7.] v Tensor"


def test_a_script_that_raises_spoils_only_its_cell(opdiff):
    write_script("Picky", "def compare(t, g, a):\n  assert 'op1' in a.my_output_dump_file, 'No.'\n  return '=1', ''")
    write_script("Unchosen", "open('ran', 'w')")
    first, second = compare_chain(opdiff, [("Relu", {})] * 2, "-c", "custom", "-alg", "Picky,0").rows
    assert first["Picky"] == "NaN" and first["CompareFailReason"] == "Failed to execute 'compare' in 'Picky'. No."
    assert float(first["CosineSimilarity"]) > 0.99 and second["Picky"] == "'=1" and not Path("ran").exists()


@pytest.mark.parametrize(("body", "named"), [("x = (", "SyntaxError"), ("x = 1", "has no function compare")])
def test_a_script_that_cannot_load_is_named(opdiff, body, named):
    write_script("Broken", body)
    outcome = compare_arrays(opdiff, [1], [1], "-c", "custom")
    assert outcome.status == 1 and outcome.says("alg_Broken.py", named)


def test_only_scripts_need_python(opdiff, monkeypatch):
    write_script("Mine", "def compare(t, g, a): return '', ''")
    monkeypatch.setenv("OPDIFF_PYTHON", "no-such-python")
    assert compare_arrays(opdiff, [1], [1]).status == 0
    assert compare_arrays(opdiff, [1], [1], "-c", "custom").says("no-such-python", "numpy")


GOOD = ("Relu", {})
LOW = {"truth": np.float32([1, 2, 3]), "device": np.float32([3, -2, 1])}
NOT_A_NUMBER = {"device": np.float32([1, NAN, 2])}


@pytest.mark.parametrize(
    ("layers", "kind", "index", "advice"),
    [
        ([GOOD, GOOD], "Global Consistency", "NA", "No cosine is under"),
        ([GOOD, ("Add", LOW), GOOD], "Global Consistency", "1", "Only inner"),
        ([GOOD, ("Add", LOW), ("Add", LOW)], "Global Consistency", "1", "final result"),
        ([GOOD, ("Add", {**NOT_A_NUMBER, "dtype": "f32"})], "Global Consistency", "1", "final result"),
        ([GOOD, ("Add", {"device": np.zeros(3)})], "Global Consistency", "1", "final result"),
        ([("Add", LOW), ("Data", LOW)], "Input Inconsistent", "1", "different data"),
        ([("Data", LOW), ("Add", NOT_A_NUMBER)], "FP16 Overflow", "1", "overflows"),
        ([GOOD, ("Add", {"device": np.float32([1, -65504, 2])})], "FP16 Overflow", "1", "overflows"),
    ],
)
def test_the_advisor(opdiff, layers, kind, index, advice):
    outcome = compare_chain(opdiff, layers, "-advisor", "-alg", "1")
    lines = Path("out/advisor_summary.txt").read_text().splitlines()
    assert lines[:2] == [f"Detection Type: {kind}", f"Operator Index: {index}"] and advice in lines[2]
    assert outcome.status == 0 and outcome.says(lines[2])


@pytest.mark.parametrize(("value", "index"), [(5, "NA"), (-5, "0"), (0, "0"), (NAN, "0")])
def test_the_advisor_does_not_trust_a_scalars_cell(opdiff, value, index):
    Net().add(
        "loss", "Sum", shape=(1,), fmt="ND", dtype="f32", truth=np.float32([5]), device=np.float32([value])
    ).finish()
    outcome = msaccucmp(opdiff, "-advisor")
    assert outcome.rows[0]["CosineSimilarity"] == "1.000000" and outcome.says(f"Operator Index: {index}")


def test_scripts_that_cannot_run_are_refused(opdiff):
    for file in ("layouts/format_convert/convert_A_to_B.py", "metrics/algorithm/alg_Mine.py"):
        Path(file).parent.mkdir(parents=True)
        Path(file).touch()
    for options in (["-c", "layouts"], ["-c", "metrics", "-alg", "0"]):
        outcome = compare_arrays(opdiff, [1], [1], *options)
        assert outcome.status == 1 and outcome.says("-c holds no")
