"""Two ONNX files that differ where no sample reaches never pass. Those that only spell one thing in two ways do."""

import numpy as np
import onnx
import pytest
from onnx import helper, numpy_helper
from onnx_nets import Net, compare, copy, dynamic_int8, halved, numbered, optimized, with_weight


def assert_unreached(outcome, *phrases):
    assert outcome.verdict == "incomplete" and outcome.says("no input shows", *phrases), outcome.text


def assert_passes(outcome):
    assert outcome.verdict in ("identical", "rounding"), outcome.text


def embedding(rows=3000):
    net = Net()
    x = net.add("Gather", "embed", net.weight("table", (rows, 32), 1), net.input("ids", [1, 4], np.int64))
    return net.model(net.add("Tanh", "act", x))


def edited(place, value):
    def edit(values):
        values[place] = value
        return values

    return edit


@pytest.mark.parametrize(
    ("convert", "place"),
    [(copy, (1234, 5)), (numbered, (1234, 5)), (halved, (1234, 5)), (dynamic_int8, 1234)],
)
def test_a_row_that_no_token_selects(opdiff, convert, place):
    golden = embedding()
    assert_passes(compare(opdiff, convert(golden), golden))
    assert_unreached(compare(opdiff, convert(with_weight(golden, "table", edited(place, 2.5))), golden), "[1234, ")


def test_the_remedies_work(opdiff):
    golden = embedding()
    target = with_weight(golden, "table", edited(1234, 0))
    np.save("ids.npy", np.int64([[1, 2, 1234, 4]]))
    assert compare(opdiff, target, golden, "--input-data", "ids.npy").blamed == ["embed"]
    assert_passes(compare(opdiff, target, golden, "--ignore", "embed"))


def test_a_table_that_was_cut_short(opdiff):
    golden = embedding()
    assert_unreached(compare(opdiff, with_weight(golden, "table", lambda rows: rows[:2000]), golden), "[2000, 32]")


def test_the_weights_of_a_channel_that_stays_zero(opdiff):
    net = Net()
    x = net.add("Sub", "shift", net.input("x", [4, 8]), net.constant("offset", [9, 0, 0, 0, 0, 0, 0, 0]))
    golden = net.model(net.linear("fc", net.add("Relu", "relu", x), 8, 8))
    assert_unreached(compare(opdiff, with_weight(golden, "fc.weight", edited(0, 1)), golden), "at fc:", "fc.weight")


def test_such_weights_with_a_normalization_folded_in(opdiff):
    net = Net()
    x = net.add(
        "Sub", "shift", net.input("x", [2, 4, 3, 3]), net.constant("offset", np.reshape([9, 0, 0, 0], (4, 1, 1)))
    )
    x = net.add("Conv", "conv", net.add("Relu", "relu", x), net.weight("kernel", (8, 4, 1, 1), 1))
    golden = net.model(
        net.add("BatchNormalization", "norm", x, *(net.weight(f"norm.{n}", 8, 0.1, 2) for n in range(4)))
    )
    assert_passes(compare(opdiff, optimized(golden), golden))
    assert_passes(compare(opdiff, golden, optimized(golden)))
    target = optimized(with_weight(golden, "kernel", edited((3, 0), 5)))
    assert_unreached(compare(opdiff, target, golden), "at conv:", "other results on values from -1 to 1")


def test_a_constant_that_is_spelt_as_a_number_or_a_list(opdiff):
    def matching(**value):
        net = Net()
        found = net.add("Equal", "found", net.input("ids", [1, 8], np.int64), net.add("Constant", "end", **value))
        return net.model(net.add("Cast", "as_float", found, to=1))

    golden = matching(value=numpy_helper.from_array(np.int64(50256)))
    for spell in (lambda number: matching(value_int=number), lambda number: matching(value_ints=[number])):
        assert_passes(compare(opdiff, spell(50256), golden))
        assert_unreached(compare(opdiff, spell(50257), golden), "end_out is 50257, against 50256")


def one_node(kind, *constants, shape=(2, 4, 6, 6), opset=17, **attributes):
    """On inputs from 0 to 1. The node stands between two others."""
    net = Net()
    x = net.add("Sin", "before", net.input("x", shape))
    names = [net.constant(f"c{place}", value, np.asarray(value).dtype) for place, value in enumerate(constants)]
    x = net.add(kind, "node", x, *names, **attributes) if kind else x
    return net.model(net.add("Atan", "after", x), opset=opset)


ZERO, SIX, SIXTY = np.float32([0, 6, 60])
GAIN = np.ones(6, np.float32)
POOL = {"kernel_shape": [2, 2], "strides": [2, 2]}
FREE = ("n", "length", 4)


@pytest.mark.parametrize(
    ("target", "golden", "said"),
    [
        (one_node("Clip", ZERO, SIXTY), one_node("Clip", ZERO, SIX), "c1 is 60, against 6"),
        (one_node("Clip", min=0.0, max=60.0, opset=10), one_node("Clip", min=0.0, max=6.0, opset=10), "max of node"),
        (one_node("Clip", ZERO), one_node("Clip", ZERO, SIX), "node has 2 inputs, against 3"),
        (one_node("Relu"), one_node("Clip", ZERO, SIX), "node (Clip) is only in the golden"),
        (one_node("LeakyRelu"), one_node("Relu"), "node (LeakyRelu) is only in the target"),
        (one_node(None), one_node("Abs"), "node (Abs) is only in the golden"),
        (one_node("Abs"), one_node(None), "node (Abs) is only in the target"),
        (one_node("LeakyRelu", alpha=0.2), one_node("LeakyRelu", alpha=0.1), "alpha of node is 0.2, against 0.1"),
        (one_node("LeakyRelu"), one_node("LeakyRelu", alpha=0.1), "alpha of node is 0.01, against 0.1"),
        (one_node("MaxPool", **POOL, ceil_mode=1), one_node("MaxPool", **POOL), "ceil_mode of node is 1, against 0"),
        (
            one_node("LayerNormalization", GAIN, epsilon=1e-9),
            one_node("LayerNormalization", GAIN, epsilon=1e-12),
            "epsilon of node",
        ),
        (
            one_node("Slice", [0], [512], [1], shape=FREE),
            one_node("Slice", [0], [1024], [1], shape=FREE),
            "c1 is 512, against 1024",
        ),
    ],
    ids=lambda item: item if isinstance(item, str) else "",
)
def test_an_argument_that_no_value_reaches(opdiff, target, golden, said):
    assert_unreached(compare(opdiff, target, golden), said)


@pytest.mark.parametrize(
    ("target", "golden"),
    [
        (one_node("LeakyRelu", alpha=0.01), one_node("LeakyRelu")),
        (one_node("Softmax", axis=3), one_node("Softmax", axis=-1)),
        (one_node("MaxPool", **POOL, pads=[0] * 4, ceil_mode=0), one_node("MaxPool", **POOL, auto_pad="VALID")),
        (one_node("Reshape", [2, 144]), one_node("Reshape", [0, -1])),
        (one_node("Reshape", [-1, 24], shape=("n", 4, 6)), one_node("Reshape", [0, -1], shape=("n", 4, 6))),
        (one_node("Max", ZERO), one_node("Relu")),
        (one_node("Clip", ZERO, SIX), one_node("Clip", min=0.0, max=6.0, opset=10)),
        (one_node("AveragePool", **POOL, ceil_mode=0), one_node("AveragePool", **POOL, opset=7)),
    ],
    ids=lambda model: model.graph.node[1].op_type,
)
def test_another_spelling_is_no_difference(opdiff, target, golden):
    assert_passes(compare(opdiff, target, golden))


def bounded(lowest, then="Atan"):
    net = Net()
    x = net.add("Clip", "bound", net.add("Sin", "before", net.input("x", (4, 8))), net.constant("deep", lowest))
    return net.model(net.add(then, "after", x))


def gated(factor, then="Atan"):
    """The factor meets only zeros."""
    net = Net()
    x = net.input("x", (4, 8))
    gate = net.add("Mul", "gate", net.add("Floor", "zeros", x), net.constant("deep", factor))
    return net.model(net.add(then, "after", net.add("Add", "sum", x, gate)))


@pytest.mark.parametrize("build", [bounded, gated])
@pytest.mark.parametrize(("own", "other"), [(-2e4, -1e4), (-2e9, -1e9), (-1e4, -3.4e38)])
def test_a_very_negative_constant_is_a_mask_only_before_a_softmax(opdiff, build, own, other):
    assert_unreached(compare(opdiff, build(own), build(other)), f"deep is {own:.6g}, against {other:.6g}")
    assert_passes(compare(opdiff, build(own, "Softmax"), build(other, "Softmax")))


@pytest.mark.parametrize("build", [bounded, gated])
def test_float16_excuses_only_a_constant_that_it_cannot_hold(opdiff, build):
    assert_passes(compare(opdiff, halved(build(-3.4e38)), build(-3.4e38)))
    assert_unreached(compare(opdiff, halved(build(-2e4)), build(-1e4)), "deep is -20000, against -10000")


def test_a_traced_shape_that_the_given_inputs_happen_to_fit(opdiff):
    target, golden = (one_node("Reshape", sizes, shape=("n", 4, 6)) for sizes in ([1, -1], [0, -1]))
    assert_unreached(compare(opdiff, target, golden, "--input-shape", "x:1,4,6"), "c0 is [1, -1], against [0, -1]")


def test_an_epsilon_that_one_model_adds_and_the_other_has_as_an_attribute(opdiff):
    def spelt_out(epsilon):
        net = Net()
        x = net.add("Sin", "before", net.input("x", (2, 4, 6, 6)))
        x = net.add("Sub", "centred", x, net.add("ReduceMean", "mean", x, axes=[-1]))
        variance = net.add("ReduceMean", "variance", net.add("Mul", "square", x, x), axes=[-1])
        root = net.add("Sqrt", "root", net.add("Add", "safe", variance, net.constant("epsilon", epsilon)))
        return net.model(net.add("Atan", "after", net.add("Div", "node", x, root)))

    fused = one_node("LayerNormalization", GAIN, epsilon=1e-12)
    assert_passes(compare(opdiff, spelt_out(1e-12), fused))
    assert_unreached(compare(opdiff, spelt_out(1e-9), fused), "epsilon of safe is 1e-09, against 1e-12")
    assert_unreached(compare(opdiff, fused, spelt_out(1e-9)), "epsilon of node is 1e-12, against 1e-09")


def test_a_transposed_weight_that_an_attribute_makes_up_for(opdiff):
    weight = np.random.default_rng(0).normal(size=(8, 8)).astype(np.float32)
    target = one_node("Gemm", weight.T.copy(), shape=(4, 8), transB=1)
    assert_passes(compare(opdiff, target, one_node("Gemm", weight, shape=(4, 8))))


def body(kind="Tanh", factor=1, **attributes):
    inner = Net(1)
    weight = inner.constant("inner.weight", factor * inner.random.normal(0, 0.3, (8, 8)))
    return inner.graph(inner.add(kind, "inner", inner.add("MatMul", "product", "x", weight), **attributes))


def choice(net, name, otherwise):
    """No random input takes the else_branch."""
    usual = Net()
    largest = net.add("ReduceMax", f"{name}.largest", "x", keepdims=0)
    small = net.add("Less", f"{name}.small", largest, net.constant(f"{name}.limit", 100))
    return net.add(
        "If", name, small, then_branch=usual.graph(usual.add("Neg", f"{name}.neg", "x")), else_branch=otherwise
    )


def branching(otherwise):
    net = Net()
    net.input("x", [4, 8])
    return net.model(choice(net, "choice", otherwise))


def looping(otherwise, turns=2):
    """The If is inside a Loop."""
    step, net = Net(), Net()
    step.input("turn", [], np.int64)
    going = step.add("Identity", "going", step.input("go", [], bool))
    graph = step.graph(going, step.add("Add", "sum", step.input("state", [4, 8]), choice(step, "choice", otherwise)))
    return net.model(
        net.add("Loop", "loop", net.constant("turns", turns, np.int64), "", net.input("x", [4, 8]), body=graph)
    )


@pytest.mark.parametrize("build", [branching, looping])
@pytest.mark.parametrize(
    ("target", "golden", "said"),
    [
        (body("Sigmoid"), body(), "inner (Sigmoid) stands where the golden has inner (Tanh)"),
        (body(factor=2), body(), "inner.weight is 2 times"),
        (body("Softmax", axis=0), body("Softmax"), "axis of inner is 0, against -1"),
    ],
    ids=["type", "weight", "attribute"],
)
def test_a_branch_that_no_input_takes(opdiff, build, target, golden, said):
    assert_unreached(compare(opdiff, build(target), build(golden)), said)


@pytest.mark.parametrize("build", [branching, looping])
@pytest.mark.parametrize("convert", [copy, optimized])
def test_a_branch_that_is_written_alike_passes(opdiff, build, convert):
    golden = build(body("LeakyRelu"))
    assert_passes(compare(opdiff, convert(golden), golden))


def test_a_default_that_is_spelt_out_in_a_branch_passes(opdiff):
    assert_passes(compare(opdiff, looping(body("LeakyRelu", alpha=0.01)), looping(body("LeakyRelu"))))


def test_a_branch_in_float16_passes(opdiff):
    assert_passes(compare(opdiff, halved(branching(body())), branching(body())))


def test_a_branch_in_other_words_passes_once_an_input_takes_it(opdiff):
    inner = Net()
    other_words = inner.graph(inner.add("Add", "twice", "x", "x"))
    inner = Net()
    models = branching(other_words), branching(inner.graph(inner.add("Mul", "twice", "x", inner.constant("two", 2))))
    assert_unreached(compare(opdiff, *models), "in the else_branch of choice")
    for name, value in ("small", 1), ("large", 200):
        np.save(f"{name}.npy", np.full((4, 8), value, np.float32))
    assert_passes(compare(opdiff, *models, "--input-data", "small.npy", "--input-data", "large.npy"))


def test_a_loop_that_makes_no_turn(opdiff):
    golden = looping(body(), turns=0)
    target = copy(golden)
    target.graph.node[0].attribute[0].g.node[-1].op_type = "Sub"
    assert_unreached(compare(opdiff, target, golden), "in the body of loop, sum (Sub)")


def test_a_branch_that_tracing_removed(opdiff):
    net = Net()
    traced = net.model(net.add("Neg", "choice", net.input("x", [4, 8])))
    assert_unreached(compare(opdiff, traced, branching(body())), "the else_branch of choice is only in the golden")


def test_an_attribute_in_the_body_of_a_scan(opdiff):
    def scanning(alpha):
        step, net = Net(), Net()
        graph = step.graph(step.add("LeakyRelu", "inner", step.input("row", [8]), alpha=alpha))
        return net.model(net.add("Scan", "scan", net.input("x", [4, 8]), body=graph, num_scan_inputs=1))

    assert_passes(compare(opdiff, scanning(0.1), scanning(0.1)))
    assert_unreached(compare(opdiff, scanning(0.2), scanning(0.1)), "alpha of inner is 0.2")


def test_a_constant_or_an_attribute_in_a_function(opdiff):
    def calling(limit=6, alpha=0.1):
        nodes = [
            helper.make_node("Constant", [], ["limit"], value=numpy_helper.from_array(np.float32(limit))),
            helper.make_node("Min", ["a", "limit"], ["b"]),
            helper.make_node("LeakyRelu", ["b"], ["c"], alpha=alpha),
        ]
        opsets = [helper.make_opsetid("", 17), helper.make_opsetid("local", 1)]
        net = Net()
        graph = net.graph(net.add("Act", "act", net.input("x", [4, 8]), domain="local"))
        function = helper.make_function("local", "Act", ["a"], ["c"], nodes, opsets[:1])
        return helper.make_model(graph, opset_imports=opsets, ir_version=10, functions=[function])

    assert_passes(compare(opdiff, calling(), calling()))
    assert_unreached(compare(opdiff, calling(limit=60), calling()), "is 60, against 6")
    assert_unreached(compare(opdiff, calling(alpha=0.2), calling()), "is 0.2, against 0.1")


@pytest.mark.parametrize("level", ["none", "all"])
def test_what_no_output_depends_on_is_no_gap(opdiff, level):
    used = one_node("Tanh")
    unused = copy(used)
    unused.graph.node.append(helper.make_node("Shape", ["node_out"], ["sizes"]))
    unused.graph.node.append(helper.make_node("Mul", ["x", "spare"], ["scaled"]))
    unused.graph.node.append(helper.make_node("Exp", ["scaled"], ["grown"]))
    unused.graph.initializer.append(numpy_helper.from_array(np.float32(2), "spare"))
    onnx.checker.check_model(unused)
    for target, golden in (unused, used), (used, unused), (with_weight(unused, "spare", np.negative), unused):
        assert compare(opdiff, target, golden, "--optimization", level).verdict == "identical"


@pytest.mark.parametrize("lost", [False, True])
def test_a_table_with_its_scale_folded_in(opdiff, lost):
    def model(folded):
        net = Net()
        x = net.add(
            "Gather",
            "rows" if not folded else "scaled",
            net.weight("table", (3000, 32), 1),
            net.input("ids", [1, 4], np.int64),
        )
        x = x if folded else net.add("Add", "scaled", x, x)
        return net.model(net.add("Tanh", "act", x))

    kept = np.arange(3000)[:, None] < (2990 if lost else 3000)
    outcome = compare(opdiff, with_weight(model(True), "table", lambda table: 2 * table * kept), model(False))
    assert_unreached(outcome, "every index") if lost else assert_passes(outcome)
