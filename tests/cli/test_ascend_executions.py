"""Which files make one execution: eager calls, collectives, loops and a model's inputs, in every form of tree."""

import shutil
from pathlib import Path

import numpy as np
import pytest
from ascend_nets import GRAPH, Net, chain, msaccucmp

from bench.ascend_files import T0, Tensor, write_dump

TIME = "20260101120000"
X = np.linspace(-2, 2, 64, dtype=np.float32).reshape(4, 16)


def at(values, address=0):
    tensor = Tensor(values, "f32")
    tensor.address = address
    return tensor


class Device:
    """Writes one file after another."""

    def __init__(self, folder, start=T0, captured=False):
        self.folder, self.time, self.captured = Path(folder), start, captured

    def dump(self, kind, name, inputs, outputs):
        self.time += 1
        numbers = f"{self.time % 100}.7.2" if self.captured else "7.2"
        write_dump(self.folder / f"{kind}.{name}.{numbers}.{self.time}", name, inputs, outputs)


def eager(folder, wrong=None, addresses=True, first=0, **more):
    """Three calls in a chain, of which each runs one kernel twice. `wrong` counts those six kernels."""
    device, x = Device(folder, **more), at(X, 0x1000 * addresses)
    for call, api in enumerate(["aclnnRoll", "aclnnFlip", "aclnnRoll"]):
        kind = f"{api}_{first + call}"
        device.dump(f"{kind}_L2", api, [x], [])
        for kernel in 2 * call, 2 * call + 1:
            device.dump(f"{kind}_L0", "Move", [x], [])
            x = at(np.roll(x.values, 1) + (kernel == wrong), (x.address + 0x1000) * addresses)
            device.dump(f"{kind}_L0", "Move", [], [x])
        device.dump(f"{kind}_L2", api, [], [x])
    return folder


def assert_clean(outcome, verdict="identical"):
    assert outcome.verdict == verdict and outcome.summary["warnings"] == [], outcome.text


@pytest.mark.parametrize("form", [{}, {"addresses": False}, {"captured": True}, {"start": 86400123}])
def test_every_eager_call_and_kernel_is_compared(opdiff, form):
    golden = eager(f"golden/{TIME}/0", **form)
    healthy = opdiff.compare(eager(f"same/{TIME}/1", **form), golden)
    assert_clean(healthy)
    assert healthy.counts["compared"] == 18
    kernels = [f"{call}/Move{nth}" for call in ("aclnnRoll_0", "aclnnFlip_1", "aclnnRoll_2") for nth in ("", "#2")]
    for wrong, kernel in enumerate(kernels):
        eager(f"bad{wrong}/{TIME}/0", wrong, **form)
        (finding,) = opdiff.compare(f"bad{wrong}", "golden").findings
        assert (finding["op"], finding["step"], finding["rank"]) == (kernel, None, 0)


@pytest.mark.parametrize("addresses", [True, False])
def test_a_call_that_spoils_what_its_kernels_made(opdiff, addresses):
    for side in "target", "golden":
        eager(side, addresses=addresses)
    last = max(Path("target").glob("aclnnRoll_2_L2.*"))
    write_dump(last, "aclnnRoll", [], [at(X, 0x7000 * addresses)])
    assert opdiff.compare().blamed == ["aclnnRoll_2"]


def test_calls_pair_in_order_when_their_numbers_are_shifted(opdiff):
    eager("golden")
    assert_clean(opdiff.compare(eager("same", first=2)))
    assert opdiff.compare(eager("bad", 0, first=2)).blamed == ["aclnnRoll_2/Move"]


@pytest.mark.parametrize("lost", [slice(None), slice(-1, None)])
def test_a_lost_call_or_its_lost_outputs(opdiff, lost):
    for side in "target", "golden":
        eager(side)
    for path in sorted(Path("target").glob("aclnnRoll_0_*"))[lost]:
        path.unlink()
    outcome = opdiff.compare()
    assert outcome.verdict == "incomplete" and outcome.says("target: lacks", "aclnnRoll_0")


@pytest.mark.parametrize("options", [(), GRAPH])
@pytest.mark.parametrize("below", ["", f"{TIME}/0"])
def test_a_tree_of_a_model_and_eager_calls(opdiff, below, options):
    for side, wrong, error in [("golden", None, 0), ("same", None, 0), ("call", 2, 0), ("model", None, 0.5)]:
        eager(f"{side}/{TIME}/0", wrong)
        chain(Net(f"{side}/{TIME}/0/net/1/0", None), relu={"error": error})
    assert_clean(opdiff.compare(Path("same", below), Path("golden", below), *options))
    for side, culprit in ("call", "aclnnFlip_1/Move"), ("model", "relu"):
        assert opdiff.compare(Path(side, below), Path("golden", below), *options).blamed == [culprit]


def test_eager_calls_of_two_times_are_refused(opdiff):
    for time in TIME, "20260101120001":
        eager(f"target/{time}/0")
    assert opdiff.run("target", "target").says("holds the dumps of 2 times")


def test_every_call_is_converted_but_the_vendors_table_has_the_latest(opdiff):
    folder = opdiff.convert(eager("target")).folder
    assert len(list(folder.glob("*.npy"))) == 18
    assert np.array_equal(np.load(folder / "aclnnRoll_0.output.0.npy"), np.roll(X, 2))
    outcome = msaccucmp(opdiff, golden=eager("golden"), graph=None)
    assert {row["NPUDump"] for row in outcome.rows} == {"aclnnRoll", "aclnnFlip", "Move"}
    assert outcome.says("several files for", "Move")


def test_a_collective_has_its_inputs_dumped_before_it_works_in_place(opdiff):
    for side, factor in ("target", 3), ("golden", 1):
        device = Device(side)
        device.dump("HcomAllReduce", "sum", [at(X * factor, 0x1000)], [])
        device.dump("HcomAllReduce", "sum", [], [at(X * 2, 0x1000)])
    assert_clean(opdiff.compare("golden", shutil.copytree("golden", "same")))
    assert opdiff.compare().row("sum.input.0")["state"] == "faulty"


def test_each_turn_of_a_loop_is_compared_between_two_devices(opdiff):
    for side, factors in ("golden", [1, 2, 3]), ("same", [1, 2, 3]), ("bad", [1, 5, 3]), ("longer", [0, 1, 2, 3]):
        device = Device(side)
        for factor in factors:
            device.dump("Scale", "scale", [at(X)], [at(X * factor)])
    assert_clean(opdiff.compare("same"))
    assert opdiff.compare("bad").blamed == ["scale#2"]
    assert opdiff.compare("longer").verdict == "incomplete"


def readers(folder, x=X, last=1, in_place=False):
    """A model's input is dumped after each reader. The second may put its result there."""
    device, given = Device(folder), at(x, 0x1000)
    device.dump("Neg", "a", [given], [at(-x, 0x2000)])
    device.dump("Data", "x", [], [given])
    result = at(np.abs(x) * last, 0x1000 if in_place else 0x3000)
    device.dump("Abs", "b", [result if in_place else given], [result])
    device.dump("Data", "x", [], [result if in_place else given])
    return folder


@pytest.mark.parametrize("in_place", [False, True])
def test_a_models_input_is_dumped_for_each_reader(opdiff, in_place):
    readers("golden", in_place=in_place)
    assert_clean(opdiff.compare(readers("same", in_place=in_place)))
    assert opdiff.compare(readers("input", 2 * X, in_place=in_place)).blamed == ["x"]
    assert opdiff.compare(readers("kernel", last=2, in_place=in_place)).blamed == ["b"]
    assert opdiff.run("show", "golden").stderr == ""


def test_copies_of_an_input_that_differ_cannot_pass(opdiff):
    for side in "target", "golden":
        readers(side)
    write_dump(min(Path("target").glob("Data.*")), "x", [], [at(X + 1, 0x1000)])
    assert opdiff.compare().verdict == "incomplete"


def test_a_clock_that_was_never_set(opdiff):
    chain(Net("target/19700101000140/0/net/1/0"), pool={"error": 0.5}, relu={"error": 0.5})
    for path in [*Path("target").rglob("*.*"), *Path("golden").iterdir()]:
        path.rename(path.with_name(path.name.replace(".1700000000", ".1")))
    assert opdiff.compare("target", "golden", *GRAPH).blamed == ["pool"]


def test_numbers_in_a_name_make_no_dump(opdiff):
    Path("arrays").mkdir()
    with Path("arrays/model.layers.0.1.bin").open("wb") as file:
        np.save(file, X)
    np.save("arrays/x.npy", X)
    outcome = opdiff.run("show", "arrays")
    assert outcome.status == 0 and outcome.says("x", "[4, 16]"), outcome.text


def torchair(root, wrong=None, ranks=(0, 8)):
    """Two machines, whose devices have one number."""
    for rank in ranks:
        folder = f"{root}/worldsize16_global_rank{rank}/{int(TIME) + rank}/0/graph_1/1/0"
        chain(Net(folder, None), relu={"error": 0.5 * (rank == wrong)})
    return root


def test_torchair_puts_the_rank_above_the_time(opdiff):
    torchair("golden")
    assert_clean(opdiff.compare(torchair("same")))
    torchair("bad", 8)
    for target in "bad", "bad/worldsize16_global_rank8":
        assert [(f["op"], f["rank"]) for f in opdiff.compare(target).findings] == [("relu", 8)]
    assert opdiff.compare("bad", "golden", "--ranks", "0").verdict == "identical"
    assert opdiff.compare(torchair("half", ranks=[0])).verdict == "incomplete"
    for side in "same", "golden":
        Path(side, "worldsize16_global_rank1").mkdir()
    assert opdiff.compare("same").verdict == "incomplete"
