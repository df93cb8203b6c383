"""The ways in which an ONNX file can be laid out, and those in which it or its runtime can be bad."""

import os
from pathlib import Path

import numpy as np
import onnx
import pytest
from onnx import TensorProto, helper, numpy_helper
from onnx_nets import Net, compare, copy, mlp, only_finding, with_attribute, with_weight


def doubled(model):
    return with_weight(model, "fc1.weight", lambda weight: 2 * weight)


def save_external(model, path):
    Path(path).parent.mkdir()
    onnx.save(copy(model), path, save_as_external_data=True, location="weights.bin", size_threshold=0)


def refused(outcome, *phrases):
    return outcome.status == 2 and outcome.says(*phrases)


@pytest.fixture
def patch_runtime(tmp_path, monkeypatch):
    """Makes the helper's sessions call `after(session, options, values)` after each run."""

    def patch(body):
        (tmp_path / "site").mkdir()
        (tmp_path / "site" / "sitecustomize.py").write_text(
            "import os, onnxruntime as ort\n"
            f"def after(optimizes, values):\n    {body}\n"
            "run = ort.InferenceSession.run_with_ort_values\n"
            "def patched(self, *words):\n"
            "    level = self.get_session_options().graph_optimization_level\n"
            "    return after(level != ort.GraphOptimizationLevel.ORT_DISABLE_ALL, run(self, *words))\n"
            "ort.InferenceSession.run_with_ort_values = patched\n"
        )
        monkeypatch.setenv("PYTHONPATH", str(tmp_path / "site"))

    return patch


def test_external_data_is_read_where_it_lies_even_behind_links(opdiff):
    save_external(doubled(mlp()), "a/model.onnx")
    save_external(mlp(), "blobs/model.onnx")
    Path("b").mkdir()
    for name in ("model.onnx", "weights.bin"):
        Path("b", name).symlink_to(Path("../blobs", name))
    finding = only_finding(opdiff.compare("a/model.onnx", "b/model.onnx"))
    assert finding["op"] == "fc1" and "2 times" in finding["differences"][0]
    assert sorted(os.listdir("a")) == ["model.onnx", "weights.bin"]


def test_a_weight_may_lie_beyond_four_gigabytes(opdiff):
    save_external(mlp(), "a/model.onnx")
    model = onnx.load("a/model.onnx", load_external_data=False)
    data, far = Path("a/weights.bin").read_bytes(), 5 << 30
    with open("a/weights.bin", "wb") as file:
        file.seek(far)
        file.write(data)
    for weight in model.graph.initializer:
        (offset,) = (entry for entry in weight.external_data if entry.key == "offset")
        offset.value = str(int(offset.value) + far)
    Path("a/model.onnx").write_bytes(model.SerializeToString())
    onnx.save(doubled(mlp()), "golden.onnx")
    assert opdiff.compare("a/model.onnx", "golden.onnx").blamed == ["fc1"]


def test_weights_may_be_typed_lists_constants_or_sparse_and_nodes_unsorted(opdiff):
    golden = mlp()
    target = copy(golden)
    first, _, second, _, third, _ = copy(golden).graph.initializer
    for weight in (first, second, third):
        target.graph.initializer.remove(weight)
    target.graph.initializer.append(helper.make_tensor(first.name, 1, first.dims, numpy_helper.to_array(first)))
    target.graph.node.append(helper.make_node("Constant", [], [second.name], value=second))
    values = numpy_helper.from_array(numpy_helper.to_array(third).ravel(), third.name)
    places = numpy_helper.from_array(np.arange(64 * 64))
    target.graph.sparse_initializer.append(helper.make_sparse_tensor(values, places, third.dims))
    target.graph.node.reverse()
    assert compare(opdiff, target, golden, "--optimization", "none").verdict == "identical"


def test_packed_four_bit_weights_and_bfloat16_values(opdiff):
    net = Net()
    golden = net.model(net.add("MatMul", "fc", net.input("x", [8, 64]), net.weight("w", (64, 64), 0.1)), opset=21)
    weight = numpy_helper.to_array(golden.graph.initializer[0])
    scale = np.abs(weight).max(0) / 7
    net = Net()
    net.weights.append(helper.make_tensor("codes", TensorProto.INT4, (64, 64), np.round(weight / scale).astype(int)))
    narrow = net.add("Cast", "narrow", net.input("x", [8, 64]), to=TensorProto.BFLOAT16)
    decoded = net.add("DequantizeLinear", "decode", "codes", net.constant("scale", scale))
    target = net.model(net.add("MatMul", "fc", net.add("Cast", "wide", narrow, to=1), decoded), opset=21)
    assert compare(opdiff, target, golden).verdict == "rounding"
    faulty = compare(opdiff, with_weight(target, "scale", lambda scales: 2 * scales), golden)
    assert "scale scale starts with" in only_finding(faulty)["differences"][0]


def test_an_output_of_packed_numbers_is_compared(opdiff):
    def casting(factor):
        net = Net()
        x = net.add("Mul", "scale", net.input("x", [4, 8]), net.constant("factor", factor))
        return net.model(net.add("Cast", "narrow", x, to=TensorProto.INT4), opset=21)

    assert compare(opdiff, casting(7), casting(7)).verdict == "identical"
    assert compare(opdiff, casting(3), casting(7)).blamed == ["scale"]


@pytest.mark.parametrize("level", ["basic", "extended", "all"])
def test_ir_version_3_lists_its_weights_as_inputs(opdiff, level):
    """The optimizer merges the two equal constants, and leaves the input of the one that it removed."""
    net = Net()
    x = net.add("Mul", "first", net.input("x", [4, 8]), net.constant("half", 0.5))
    x = net.add("Mul", "last", net.linear("fc", x, 8, 8), net.constant("half_again", 0.5))
    for weight in net.weights:
        net.input(weight.name, weight.dims)
    golden = helper.make_model(net.graph(x), ir_version=3, opset_imports=[helper.make_opsetid("", 9)])
    assert compare(opdiff, golden, golden, "--optimization", level).status == 0
    assert compare(opdiff, with_weight(golden, "fc.weight", np.negative), golden, "--optimization", level).blamed == [
        "fc"
    ]


def branching(alpha):
    taken, other, net = Net(1), Net(2), Net()
    x = net.add("Neg", "before", net.input("x", [8, 64]))
    branches = {
        "then_branch": taken.graph(taken.add("LeakyRelu", "inner", taken.linear("fc", x, 64, 64), alpha=alpha)),
        "else_branch": other.graph(other.add("Abs", "unused", x)),
    }
    least = net.add("ReduceMin", "least", x, keepdims=0)
    chosen = net.add("If", "choice", net.add("Less", "less", least, net.constant("large", 100)), **branches)
    return net.model(net.add("Tanh", "after", chosen))


def test_a_branch_is_judged_whole_and_its_nodes_are_counted(opdiff):
    clean = compare(opdiff, branching(0.25), branching(0.25), "--optimization", "none")
    assert clean.verdict == "identical" and clean.counts["not_compared"] == 4
    assert clean.says("4 nodes inside choice could not be compared")
    finding = only_finding(compare(opdiff, branching(0.5), branching(0.25)))
    assert finding["op"] == "choice" and finding["differences"] == ["alpha of inner is 0.5, against 0.25 in the golden"]


def test_a_loop_is_replayed_with_what_its_body_reads_from_outside(opdiff):
    body, net = Net(1), Net()
    body.input("turn", [], np.int64)
    going = body.add("Identity", "going", body.input("go", [], bool))
    state = body.add("MatMul", "step", body.input("state", [8, 64]), net.weight("outer", (64, 64), 0.1))
    x = net.add("Neg", "before", net.input("x", [8, 64]))
    graph = body.graph(going, body.add("Add", "again", state, x))
    golden = net.model(net.add("Loop", "loop", net.constant("turns", 3, np.int64), "", x, body=graph))
    clean = compare(opdiff, golden, golden)
    assert clean.status == 0 and clean.says("nodes inside loop could not be compared")
    assert compare(opdiff, with_weight(golden, "outer", np.transpose), golden).blamed == ["loop"]


def test_a_function_is_carried_into_its_region(opdiff):
    def calling(kind):
        body = [helper.make_node(kind, ["a"], ["b"])]
        function = helper.make_function("local", "Act", ["a"], ["b"], body, [helper.make_opsetid("", 17)])
        net = Net()
        x = net.add("Act", "act", net.linear("fc", net.input("x", [8, 16]), 16, 16), domain="local")
        graph = net.graph(net.add("Neg", "after", x))
        opsets = [helper.make_opsetid("", 17), helper.make_opsetid("local", 1)]
        return helper.make_model(graph, opset_imports=opsets, ir_version=10, functions=[function])

    assert compare(opdiff, calling("Sigmoid"), calling("Tanh")).blamed == ["act"]


def test_sequences_and_strings_are_counted_and_never_pass_as_outputs(opdiff):
    def splitting(*outputs):
        net = Net()
        x = net.input("x", [4, 8])
        parts = net.add("SplitToSequence", "parts", x)
        for step in range(20):  # So that the sequence crosses from one batch of nodes to the next.
            x = net.add("Neg", f"neg{step}", x)
        net.add("Add", "sum", x, net.add("ConcatFromSequence", "joined", parts, axis=0))
        if "text_out" in outputs:
            net.add("Cast", "text", x, to=TensorProto.STRING)
        return net.model(*outputs)

    inside = compare(opdiff, splitting("sum_out"), splitting("sum_out"))
    assert inside.verdict == "identical" and inside.counts["not_compared"] == 1 and inside.says("parts_out")
    both = splitting("sum_out", "text_out")
    assert compare(opdiff, both, both).verdict == "incomplete"


def test_a_missing_output_does_not_pass(opdiff):
    golden = mlp()
    golden.graph.output.append(helper.make_empty_tensor_value_info("act0_out"))
    outcome = compare(opdiff, mlp(), golden)
    assert outcome.verdict == "incomplete" and outcome.says("golden.onnx", "no output to compare with act0_out")


def test_a_wrong_shape_is_a_finding(opdiff):
    net = Net()
    golden = net.model(net.add("Neg", "after", net.add("Flatten", "flat", net.input("x", [2, 3, 4]), axis=1)))
    del golden.graph.value_info[:]
    golden.graph.output[0].ClearField("type")
    assert compare(opdiff, with_attribute(golden, "flat", "axis", 2), golden).blamed == ["flat"]


def test_a_fault_that_only_the_untouched_run_has_does_not_pass(opdiff, patch_runtime):
    patch_runtime("return [ort.OrtValue.ortvalue_from_numpy(v.numpy() * 2) for v in values] if optimizes else values")
    outcome = compare(opdiff, mlp(), mlp())
    assert "only when the model runs untouched" in only_finding(outcome)["explanation"]
    assert outcome.summary["outputs"][0]["error"] == pytest.approx(1, rel=1e-4)


def test_a_helper_that_dies_leaves_nothing(opdiff, patch_runtime, tmp_path, monkeypatch):
    patch_runtime("os._exit(7)")
    (tmp_path / "scratch").mkdir()
    monkeypatch.setenv("TMPDIR", str(tmp_path / "scratch"))
    assert refused(compare(opdiff, mlp(), mlp()), "status 7", "running an ONNX model")
    assert not list((tmp_path / "scratch").glob("opdiff*"))


def test_a_missing_package_gets_its_remedy(opdiff, tmp_path, monkeypatch):
    (tmp_path / "site").mkdir()
    (tmp_path / "site" / "sitecustomize.py").write_text("import sys\nsys.modules['onnxruntime'] = None\n")
    monkeypatch.setenv("PYTHONPATH", str(tmp_path / "site"))
    assert refused(compare(opdiff, mlp(), mlp()), "pip install onnxruntime")


def test_a_model_that_the_runtime_rejects_is_named(opdiff):
    bad = mlp()
    bad.graph.node[2].op_type = "NoSuchOperator"
    assert refused(compare(opdiff, bad, mlp()), "target.onnx: ONNX Runtime cannot load it", "NoSuchOperator")
    assert refused(compare(opdiff, mlp(), bad), "golden.onnx: ONNX Runtime cannot load it")


def test_a_shape_that_the_runtime_rejects_is_a_gap_in_a_sweep(opdiff):
    net = Net()
    model = net.model(net.add("Reshape", "pairs", net.input("x", ["n"]), net.constant("shape", [-1, 2], np.int64)))
    outcome = compare(opdiff, model, model, "--shape-range", "x:3~4")
    assert outcome.verdict == "incomplete" and outcome.says("cannot run it", "x:3") and outcome.counts["compared"] > 0


@pytest.mark.parametrize(
    ("node", "reads", "said"), [(0, "act2_out", "has a cycle"), (3, "nowhere", "uses nowhere, which no node")]
)
def test_a_broken_graph_gets_a_message(opdiff, node, reads, said):
    bad = mlp()
    bad.graph.node[node].input[0] = reads
    assert refused(compare(opdiff, bad, mlp()), "target.onnx", said)


def test_a_file_that_is_cut_short_gets_a_message(opdiff):
    whole = mlp(layers=1, width=2).SerializeToString()
    Path("golden.onnx").write_bytes(whole)
    for size in range(0, len(whole) - 30, 7):
        Path("cut.onnx").write_bytes(whole[:size])
        assert refused(opdiff.run("cut.onnx", "golden.onnx"), "cut.onnx"), size


def test_external_data_must_be_whole_and_inside_the_folder(opdiff):
    save_external(mlp(), "a/model.onnx")
    model = onnx.load("a/model.onnx", load_external_data=False)
    model.graph.initializer[0].external_data[0].value = "../weights.bin"
    Path("a/outside.onnx").write_bytes(model.SerializeToString())
    assert refused(opdiff.run("a/outside.onnx", "a/model.onnx"), "not inside its folder")
    os.truncate("a/weights.bin", 100)
    assert refused(opdiff.run("a/model.onnx", "a/model.onnx"), "weights.bin: ends at byte 100", "fc0.weight")
    os.remove("a/weights.bin")
    assert refused(opdiff.run("a/model.onnx", "a/model.onnx"), "weights.bin, which is missing")


@pytest.mark.parametrize(
    ("options", "said"),
    [
        (("--target-provider", "abacus"), ("abacus", "no such execution provider", "cpu")),
        (("--golden-provider", "abacus"), ("abacus", "no such execution provider")),
        (("--optimization", "most"), ("'most' is no level",)),
        (("--device", "1"), ("--device has no use",)),
        (("--steps", "1"), ("--steps has no use",)),
    ],
)
def test_options_that_cannot_be_met_are_refused(opdiff, options, said):
    assert refused(compare(opdiff, mlp(), mlp(), *options), *said)


def test_models_are_known_by_content_and_compared_only_with_models(opdiff):
    Path("model.bin").write_bytes(mlp().SerializeToString())
    np.save("x.npy", np.ones(3))
    options = ("--target-provider", "CPUExecutionProvider", "--optimization", "none")
    assert opdiff.compare("model.bin", "model.bin", *options).verdict == "identical"
    assert refused(opdiff.run("model.bin", "x.npy"), "x.npy: is not a model")
    assert refused(opdiff.run("x.npy", "x.npy", "--seed", "1"), "is not a model, so there is nothing to run")


def test_extracting_never_replaces_the_models(opdiff):
    outcome = compare(opdiff, doubled(mlp()), mlp(), "--extract", ".")
    assert refused(outcome, "--extract would replace it") and onnx.load("golden.onnx") == mlp()


def test_extracting_never_replaces_a_link_to_a_model(opdiff):
    onnx.save(doubled(mlp()), "half.onnx")
    onnx.save(mlp(), "full.onnx")
    Path("target.onnx").symlink_to("half.onnx")
    assert refused(opdiff.run("target.onnx", "full.onnx", "--extract", "."), "--extract would replace it")
    assert opdiff.run("target.onnx", "full.onnx", "--extract", "").says("--extract", "the path is empty")


def test_extracting_never_replaces_the_inputs(opdiff):
    Path("bug").mkdir()
    np.save("bug/input_0.npy", np.ones((8, 64), np.float32))
    outcome = compare(opdiff, doubled(mlp()), mlp(), "--input-data", "bug/input_0.npy", "--extract", "bug")
    assert refused(outcome, "input_0.npy", "--extract would replace it")


def test_a_link_to_data_outside_the_models_folder_is_refused(opdiff):
    save_external(mlp(), "a/model.onnx")
    Path("a/weights.bin").rename("private.bin")
    Path("a/weights.bin").symlink_to("../private.bin")
    assert refused(opdiff.compare("a/model.onnx", "a/model.onnx"), "weights.bin", "link out of its folder")
