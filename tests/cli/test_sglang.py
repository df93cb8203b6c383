"""SGLang's dumps, in both forms."""

import shutil
from pathlib import Path

import numpy as np
import pytest
from dumps import noise
from sglang_dumps import Dumper, write_passes
from tensor_files import save

PASSES = ("identical", "rounding")
IDS, TABLE = np.arange(8) * 3, noise(32, 16)
X = TABLE[IDS]
UP = [noise(16, 24, seed=n) / 4 for n in (1, 2, 3, 4)]
DOWN = [noise(24, 16, seed=n) / 5 for n in (5, 6, 7, 8)]


def hooked(dumper, wrong="", ids=IDS, names=("layers", "up", "output"), as_object=False, layers=range(2), x=None):
    """A model whose last module in each layer is named output, as in BERT."""

    def leaf(path, function, value):
        return dumper.call(path, lambda v: function(v) * np.float32(1.5 if path == wrong else 1), value)

    def layer(path, n, value):
        hidden = leaf(f"{path}.{names[1]}", lambda v: np.tanh(v @ UP[n]), value)
        return value + leaf(f"{path}.{names[2]}", lambda v: v @ DOWN[n], hidden)

    def model(value):
        value = leaf("_embed", TABLE.__getitem__, value) if x is None else value
        for own, n in enumerate(layers):
            path = f"{names[0]}.{own}"
            value = dumper.call(path, lambda v, path=path, n=n: layer(path, n, v), value)
        value = leaf("head", lambda v: v @ TABLE.T, value) if layers.stop % 2 == 0 else value
        return {"logits": value} if as_object else value

    result = dumper.call("", model, ids if x is None else x)
    dumper.step += 1
    return result


def file(folder, part):
    (path,) = Path(folder).glob(f"*{part}*")
    return path


@pytest.mark.parametrize("as_object", [False, True])
@pytest.mark.parametrize("wrong", ["", "_embed", "layers.1.output", "head"])
def test_the_module_that_is_wrong_is_blamed_in_its_step(opdiff, wrong, as_object):
    for side in "target", "golden":
        dumper = Dumper(side)
        hooked(dumper, as_object=as_object)
        hooked(dumper, wrong if side == "target" else "", IDS + 1, as_object=as_object)
    outcome = opdiff.compare()
    assert outcome.verdict == ("different" if wrong else "identical")
    assert [(found["op"], found["step"]) for found in outcome.findings] == [(f"Module.{wrong}.forward.0", 1)] * bool(
        wrong
    )


@pytest.mark.parametrize("as_object", [False, True])
@pytest.mark.parametrize("wrong", ["", "blocks.1.w1", "head"])
def test_another_implementation_that_decodes_in_steps(opdiff, wrong, as_object):
    dumper = Dumper("target")
    for ids in IDS[:6], IDS[6:7], IDS[7:]:
        hooked(dumper, wrong, ids, ("blocks", "w1", "w2"), as_object)
    hooked(Dumper("golden"), ids=IDS[None], as_object=as_object)
    outcome = opdiff.compare()
    assert outcome.blamed == [f"Module.{wrong}.forward.0"] if wrong else outcome.verdict in PASSES


def test_a_weight_belongs_to_its_module_and_requests_are_no_results(opdiff):
    for side, factor in ("target", 1.5), ("golden", 1):
        dumper = Dumper(f"{side}/dump_{side}")
        dumper.dump("rids", [side])
        dumper.dump("req_pool_indices", np.array([int(2 * factor)]))
        hooked(dumper, "head" if side == "target" else "")
        dumper.step = 0
        dumper.dump("param__head.weight", TABLE * np.float32(factor))
    (finding,) = opdiff.compare().findings
    assert (finding["op"], finding["cause"]) == ("Module.head.forward.0", "weight")


@pytest.mark.parametrize("other", [{"a": X, "n": 4}, {"a": X + 1, "n": 3}, {"a": X}])
def test_every_member_of_a_value_counts(opdiff, other):
    Dumper("target").dump("info", other, layer_id=3)
    Dumper("golden").dump("info", {"a": X, "n": 3}, layer_id=3)
    outcome = opdiff.compare()
    assert outcome.verdict not in PASSES and outcome.says("layer_id.3.info.")


def tapped(folder, tp=1, with_dims=True, fault="", layout=True):
    dumpers = [Dumper(folder, rank, tp, **({"tp": (rank, tp)} if layout else {})) for rank in range(tp)]

    def tap(name, values, dims, n):
        for dumper, value in zip(dumpers, values, strict=True):
            dumper.dump(name, value, dims if with_dims else None, layer_id=n)
        return values

    copies = [X] * tp
    for n in range(3):
        ups = np.split(UP[n], tp, 1)[:: -1 if fault == "hidden" and n == 1 else 1]
        hidden = tap("hidden", [np.tanh(x @ up) for x, up in zip(copies, ups, strict=True)], "t i[tp]", n)
        terms = [h @ down for h, down in zip(hidden, np.split(DOWN[n], tp), strict=True)]
        total = sum(tap("down", terms, "t h[tp:partial]", n))
        copies = terms if fault == "sum" and n == 2 else [total] * tp
        if fault == "copy" and n == 2:
            copies = [*copies[:-1], total * np.float32(1.1)]
        copies = tap("out", copies, "t h # tp:replicated", n)


@pytest.mark.parametrize("layout", [True, False])
@pytest.mark.parametrize("with_dims", [True, False])
@pytest.mark.parametrize(
    ("fault", "blamed"), [("", []), ("hidden", ["1.hidden"]), ("sum", ["2.out"]), ("copy", ["2.out"])]
)
def test_ranks_are_joined(opdiff, layout, with_dims, fault, blamed):
    tapped("target", 4, with_dims, fault, layout)
    tapped("golden", 1, with_dims, layout=layout)
    outcome = opdiff.compare()
    assert outcome.blamed == [f"layer_id.{name}.0.debug" for name in blamed]
    assert (outcome.verdict in PASSES) == (not fault) and outcome.says("tp 4")


@pytest.mark.parametrize(
    ("dims", "verdict"), [("t h[tp:partial]", "identical"), ("t h # tp:replicated", "different"), (None, "incomplete")]
)
def test_dims_say_whether_a_last_partial_sum_is_meant(opdiff, dims, verdict):
    whole = np.round(X * 8)
    for rank, term in enumerate([whole - whole[::-1], whole[::-1]]):
        Dumper("target", rank, 2, tp=(rank, 2)).dump("y", term, dims)
    Dumper("golden").dump("y", whole)
    assert opdiff.compare().verdict == verdict


def test_dims_put_the_batch_before_the_sequence(opdiff):
    values = noise(4, 4, 8)
    Dumper("target").dump("y", values.transpose(1, 0, 2).copy(), "s b h")
    Dumper("golden").dump("y", values, "b s h")
    Dumper("other").dump("y", values, "t h")
    assert opdiff.compare().verdict == "identical"
    assert opdiff.compare("other").says("the dims of y", "are ignored")


@pytest.mark.parametrize("wrong", [None, 3])
def test_a_sequence_in_zigzag_order_beside_tensor_parallelism(opdiff, wrong):
    for rank in range(4):
        tp, cp = divmod(rank, 2)
        share = np.split(X[[[0, 1, 6, 7], [2, 3, 4, 5]][cp]], 2, 1)[tp] * np.float32(1 + (rank == wrong))
        Dumper("target", rank, 4, tp=(tp, 2), cp=(cp, 2)).dump("y", share, "s[cp:zigzag] h[tp]")
    Dumper("golden").dump("y", X, "s h")
    outcome = opdiff.compare()
    assert outcome.verdict == ("different" if wrong else "identical") and outcome.says("tp 2 x dp 2")


@pytest.mark.parametrize("wrong", ["", "layers.0.up"])
def test_pipeline_stages_follow_each_other(opdiff, wrong):
    x = hooked(Dumper("target", 0, 2, tp=(0, 1), pp=(0, 2)), layers=range(1))
    hooked(Dumper("target", 1, 2, tp=(0, 1), pp=(1, 2)), wrong, layers=range(1, 2), x=x)
    hooked(Dumper("golden"))
    outcome = opdiff.compare()
    assert outcome.verdict == ("different" if wrong else "identical") and outcome.says("pp 2")
    assert [finding["rank"] for finding in outcome.findings] == [1] * bool(wrong)


def test_a_rank_that_both_sides_lack_is_a_gap(opdiff):
    for side in "target", "golden":
        Dumper(side, 0, 2).dump("y", X)
    outcome = opdiff.compare()
    assert outcome.verdict == "incomplete" and outcome.says("rank 1", "--ranks")
    assert opdiff.compare("target", "golden", "--ranks", "0").verdict == "identical"


def test_no_file_can_be_lost_or_cut_unnoticed(opdiff):
    hooked(Dumper("golden"), layers=range(1))
    for path in Path("golden").iterdir():
        shutil.rmtree("target", ignore_errors=True)
        own = Path(shutil.copytree("golden", "target"), path.name)
        own.write_bytes(path.read_bytes()[:-40])
        outcome = opdiff.compare()
        assert outcome.verdict == "incomplete" and outcome.says(path.name[:40])
        own.unlink()
        assert opdiff.compare().verdict == "incomplete", path.name


def test_files_of_another_run_or_kind_are_named(opdiff):
    for side in "target", "golden":
        hooked(Dumper(side))
    Path("target/comparator_report.jsonl").write_text('{"rel_diff": 0.25}')
    assert opdiff.compare().verdict == "identical"
    save("target/logits.npy", X)
    assert opdiff.compare().says("logits.npy beside its dump")
    Dumper("target").dump("stale", X)
    outcome = opdiff.compare()
    assert outcome.status == 2 and outcome.says("two runs wrote here")


def one_pass(step, wrong="", tp=0, ranks=1):
    outputs = {}

    def keep(name, value):
        outputs[name] = value * np.float32(1.5 if name == wrong else 1)
        return outputs[name]

    x = keep("model.embed_tokens", TABLE[IDS + step])
    for n in range(3):
        outputs[f"model.layers.{n}.norm"] = (x / 2, x)
        hidden = keep(f"model.layers.{n}.up", x @ UP[n])
        outputs[f"model.layers.{n}.up"] = np.split(hidden, ranks, 1)[tp].copy()
        outputs["model.layers.0.rotary_emb"] = np.split(-hidden, ranks, 1)[tp].copy()
        x = keep(f"model.layers.{n}.down", -hidden @ DOWN[n])
    outputs["model.forward_batch_info.input_ids"] = IDS + step
    keep("lm_head", keep("model", x) @ TABLE.T)
    return outputs


@pytest.mark.parametrize("ranks", [1, 2])
@pytest.mark.parametrize("wrong", ["", "model.layers.1.up", "lm_head"])
def test_passes_give_late_outputs_and_shared_modules_their_place(opdiff, ranks, wrong):
    for tp in range(ranks):
        write_passes("target", [one_pass(step, wrong * (step == 0), tp, ranks) for step in range(2)], tp, rank=tp)
    write_passes("golden", [one_pass(0), one_pass(1)], pid=9)
    outcome = opdiff.compare()
    assert outcome.verdict == ("different" if wrong else "identical")
    assert [(found["op"], found["step"]) for found in outcome.findings] == [(f"Module.{wrong}.forward.0", 0)] * bool(
        wrong
    )


def test_late_outputs_are_compared_without_the_pass_before(opdiff):
    for side, wrong in ("target", "lm_head"), ("golden", ""):
        write_passes(side, [one_pass(0, wrong), one_pass(1)])
        (file(side, "TP0") / "Pass00000.pt").unlink()
    assert opdiff.compare(file("target", "TP0"), "golden").blamed == ["Module.lm_head.forward.0"]


def test_passes_that_are_cut_missing_or_doubled(opdiff):
    for side in "target", "golden":
        write_passes(side, [one_pass(0), one_pass(1)])
    last = file("target", "TP0") / "Pass00001.pt"
    last.write_bytes(last.read_bytes()[:500])
    assert opdiff.compare().verdict == "incomplete"
    last.unlink()
    assert opdiff.compare().verdict == "incomplete"
    write_passes("second", [one_pass(0)], tp=1, rank=1)
    assert opdiff.compare("second", "second").says("has 1 of at least 2 ranks")
    write_passes("golden", [one_pass(0)], pid=8)
    assert opdiff.compare().says("two starts of a server")


@pytest.mark.parametrize("lost", ["param__head.bias", "param__other.weight", "grad__head.weight"])
@pytest.mark.parametrize("side", ["target", "golden"])
def test_later_tensors_do_not_vouch_for_a_weight_or_a_gradient(opdiff, side, lost):
    names = ["param__head.weight", "param__head.bias", "param__other.weight", "grad__head.weight", "grad__head.bias"]
    for own in "target", "golden":
        dumper = Dumper(own)
        hooked(dumper)
        dumper.step = 0
        for seed, name in enumerate(names):
            if (own, name) != (side, lost):
                dumper.dump(name, noise(4, 4, seed=seed))
    outcome = opdiff.compare()
    assert outcome.verdict == "incomplete" and outcome.says(f"that the {side} lacks", lost.split(".")[1])


def test_a_second_dump_in_a_subfolder_is_a_gap(opdiff):
    for side, logits in ("target", 5 * X), ("golden", X):
        Dumper(side).dump("a", X)
        Dumper(f"{side}/decode").dump("logits", logits)
    outcome = opdiff.compare()
    assert outcome.verdict == "incomplete" and outcome.says("decode/", "beside its dump")


@pytest.mark.parametrize(
    ("count", "lost", "verdict", "words"),
    [
        (1, None, "incomplete", "has no logits"),
        (2, None, "identical", "the logits of the last pass, 1, are not compared"),
        (4, 2, "incomplete", "Pass00002.pt: is missing"),
    ],
)
def test_logits_that_no_pass_holds_are_missed(opdiff, count, lost, verdict, words):
    for side in "target", "golden":
        write_passes(side, [one_pass(step) for step in range(count)])
        if lost:
            (file(side, "TP0") / f"Pass{lost:05}.pt").unlink()
    outcome = opdiff.compare()
    assert outcome.verdict == verdict and outcome.says(words)
