"""Small ONNX models, ONNX Runtime's own conversions of them, and ways to break them."""

import numpy as np
import onnx
import onnxruntime
from onnx import helper, numpy_helper
from onnxruntime import quantization
from onnxruntime.transformers import float16


class Net:
    """Builds a graph in which the node `name` makes the tensor `name_out`."""

    def __init__(self, seed=0):
        self.random = np.random.default_rng(seed)
        self.nodes, self.weights, self.inputs = [], [], []

    def input(self, name, shape, dtype=np.float32):
        self.inputs.append(helper.make_tensor_value_info(name, helper.np_dtype_to_tensor_dtype(np.dtype(dtype)), shape))
        return name

    def constant(self, name, values, dtype=np.float32):
        self.weights.append(numpy_helper.from_array(np.asarray(values, dtype), name))
        return name

    def weight(self, name, shape, spread, mean=0):
        return self.constant(name, self.random.normal(mean, spread, shape))

    def add(self, kind, name, *inputs, **attributes):
        self.nodes.append(helper.make_node(kind, inputs, [f"{name}_out"], name, **attributes))
        return f"{name}_out"

    def linear(self, name, x, rows, columns):
        product = self.add("MatMul", name, x, self.weight(f"{name}.weight", (rows, columns), rows**-0.5))
        return self.add("Add", f"{name}.add", product, self.weight(f"{name}.bias", columns, 0.2))

    def graph(self, *outputs):
        ports = [helper.make_empty_tensor_value_info(name) for name in outputs]
        return helper.make_graph(self.nodes, "net", self.inputs, ports, self.weights)

    def model(self, *outputs, opset=17, **more):
        opsets = [helper.make_opsetid("", opset), helper.make_opsetid("com.microsoft", 1)]
        model = helper.make_model(self.graph(*outputs), opset_imports=opsets, ir_version=10, **more)
        return onnx.shape_inference.infer_shapes(model)


def mlp(layers=3, width=64):
    net = Net()
    x = net.input("x", [8, width])
    for layer in range(layers):
        x = net.add("LeakyRelu", f"act{layer}", net.linear(f"fc{layer}", x, width, width), alpha=0.25)
    return net.model(x)


def cnn():
    net = Net()
    x = net.input("image", [2, 8, 12, 12])
    for layer in range(3):
        weight, bias = net.weight(f"conv{layer}.weight", (8, 8, 3, 3), 0.15), net.weight(f"conv{layer}.bias", 8, 0.1)
        x = net.add("Conv", f"conv{layer}", x, weight, bias, pads=[1] * 4)
        if layer == 0:
            parts = [net.weight(f"norm.{part}", 8, 0.1, mean) for part, mean in enumerate((1.5, 0, 0.3, 1))]
            x = net.add("BatchNormalization", "norm", x, *parts)
        x = net.add("Relu", f"relu{layer}", x)
    x = net.add("AveragePool", "pool", x, kernel_shape=[3, 3], strides=[3, 3], pads=[1] * 4, count_include_pad=0)
    return net.model(net.linear("fc", net.add("Flatten", "flat", x), 128, 10))


def decoder(layers=2, width=32, mask_value=-3.4e38):
    """One head, with a cache of keys and values and an additive mask."""
    net = Net()
    ids = net.input("input_ids", ["batch", "sequence"], np.int64)
    mask = net.input("attention_mask", ["batch", "total_sequence"], np.int64)
    hidden = net.add("Sub", "hidden", net.constant("one", 1), net.add("Cast", "as_float", mask, to=1))
    bias = net.add("Mul", "bias", hidden, net.constant("lowest", mask_value))
    bias = net.add("Unsqueeze", "bias3", bias, net.constant("axes", [1], np.int64))
    x = net.add("Gather", "embed", net.weight("table", (50, width), 1), ids)
    presents = []
    for layer in range(layers):
        q, k, v = (net.linear(f"{part}{layer}", x, width, width) for part in "qkv")
        for part, new in (("key", k), ("value", v)):
            past = net.input(f"past_key_values.{layer}.{part}", ["batch", "past_sequence", width])
            presents.append(net.add("Concat", f"present.{layer}.{part}", past, new, axis=1))
        keys = net.add("Transpose", f"keys{layer}", presents[-2], perm=[0, 2, 1])
        scores = net.add("MatMul", f"scores{layer}", q, keys)
        scores = net.add("Mul", f"scaled{layer}", scores, net.constant(f"scale{layer}", width**-0.5))
        weights = net.add("Softmax", f"softmax{layer}", net.add("Add", f"masked{layer}", scores, bias), axis=-1)
        x = net.add("Add", f"residual{layer}", x, net.add("MatMul", f"mixed{layer}", weights, presents[-1]))
        x = net.add("LayerNormalization", f"norm{layer}", x, net.weight(f"gain{layer}", width, 0.1, 1))
    return net.model(net.linear("head", x, width, 50), *presents)


def copy(model):
    return onnx.ModelProto.FromString(model.SerializeToString())


def optimized(model):
    options = onnxruntime.SessionOptions()
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_ENABLE_EXTENDED
    options.optimized_model_filepath = "converted.onnx"
    onnxruntime.InferenceSession(model.SerializeToString(), options, providers=["CPUExecutionProvider"])
    return onnx.load("converted.onnx")


def halved(model, keep_io_types=True):
    return float16.convert_float_to_float16(copy(model), keep_io_types=keep_io_types)


def dynamic_int8(model):
    quantization.quantize_dynamic(copy(model), "converted.onnx", per_channel=True, reduce_range=True)
    return onnx.load("converted.onnx")


def static_int8(model, form="QDQ"):
    """Calibrated on wider values than the tests feed. Seven bits keep the kernels of older CPUs from saturating."""
    (port,) = model.graph.input
    shape = [axis.dim_value for axis in port.type.tensor_type.shape.dim]
    random = np.random.default_rng(1)

    class Reader(quantization.CalibrationDataReader):
        batches = iter([{port.name: random.normal(0, 1, shape).astype(np.float32)} for _ in range(8)])

        def get_next(self):
            return next(self.batches, None)

    unsigned = {"activation_type": quantization.QuantType.QUInt8} if form == "QOperator" else {}
    quantization.quantize_static(
        copy(model), "converted.onnx", Reader(), quantization.QuantFormat[form], reduce_range=True, **unsigned
    )
    return onnx.load("converted.onnx")


def int4(model, block=32):
    """Each MatMul with a weight becomes a MatMulNBits."""
    model = copy(model)
    weights = {weight.name: weight for weight in model.graph.initializer}
    for node in model.graph.node:
        if node.op_type != "MatMul" or node.input[1] not in weights:
            continue
        name = node.input[1]
        rows, columns = weights[name].dims
        blocks = numpy_helper.to_array(weights[name]).T.reshape(columns, -1, block)
        scales = np.abs(blocks).max(-1, keepdims=True) / 7
        codes = (np.round(blocks / scales) + 8).astype(np.uint8)
        weights[name].CopyFrom(numpy_helper.from_array(codes[..., ::2] | codes[..., 1::2] << 4, f"{name}_Q4"))
        model.graph.initializer.append(numpy_helper.from_array(scales.ravel(), f"{name}_scales"))
        inputs, sizes = [node.input[0], f"{name}_Q4", f"{name}_scales"], {"K": rows, "N": columns, "block_size": block}
        node.CopyFrom(helper.make_node("MatMulNBits", inputs, node.output, node.name, domain="com.microsoft", **sizes))
    return model


def numbered(model, first=0):
    """Nameless nodes, and inner tensors that are only counted, from `first`."""
    model = copy(model)
    kept = {port.name for port in model.graph.output}
    inner = [name for node in model.graph.node for name in node.output if name not in kept]
    names = {name: f"t{first + number}" for number, name in enumerate(inner)}
    del model.graph.value_info[:]
    for node in model.graph.node:
        node.name = ""
        node.input[:] = [names.get(name, name) for name in node.input]
        node.output[:] = [names.get(name, name) for name in node.output]
    return model


def with_weight(model, name, edit):
    model = copy(model)
    (weight,) = (weight for weight in model.graph.initializer if weight.name == name)
    old = numpy_helper.to_array(weight)
    weight.CopyFrom(numpy_helper.from_array(np.asarray(edit(old.copy()), old.dtype), name))
    return model


def with_attribute(model, node_name, name, value):
    model = copy(model)
    (node,) = (node for node in model.graph.node if node.name == node_name)
    (attribute,) = (attribute for attribute in node.attribute if attribute.name == name)
    attribute.CopyFrom(helper.make_attribute(name, value))
    return model


def compare(opdiff, target, golden, *options):
    onnx.save(target, "target.onnx")
    onnx.save(golden, "golden.onnx")
    return opdiff.compare("target.onnx", "golden.onnx", *options)


def only_finding(outcome):
    assert outcome.verdict == "different" and len(outcome.findings) == 1, outcome.text
    return outcome.findings[0]
