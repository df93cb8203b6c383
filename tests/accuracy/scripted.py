"""What the cases that are written as functions share. Each writes its input, and returns an Answer."""

import re

import numpy as np
import onnx
import torch
from answers import Answer, Case, classify
from onnx import helper, numpy_helper
from program import ask


def case(function):
    function.is_case = True
    return function


def cases(suite, module):
    for name, function in vars(module).items():
        if getattr(function, "is_case", False):
            yield Case(f"{suite}/{name}", suite, function)


def expect(verdicts, *arguments, culprit=None):
    """Runs the command. With `culprit`, there must be one finding, and its operator's name must start with that."""
    return ask(verdicts, arguments, lambda ops: culprit is None or (len(ops) == 1 and ops[0].startswith(culprit)))


def check(result, verdicts, culprit=None):
    """For a result from Python. The first finding's operator must have a match for `culprit`."""
    first = result.findings[0]["op"] if result.findings else ""
    return Answer(classify(result.verdict, verdicts, culprit is None or re.search(culprit, first)), repr(result))


def node(kind, inputs, output, **attributes):
    return helper.make_node(kind, inputs.split(), [output], name=output, **attributes)


def save_onnx(path, nodes, shape, constants, ir_version=8, opset=17):
    """A float32 model from x, of `shape`, to y. Before IR version 4, constants are listed among the inputs too."""
    tensors = [numpy_helper.from_array(np.asarray(value), name) for name, value in constants.items()]
    inputs = [helper.make_tensor_value_info("x", onnx.TensorProto.FLOAT, shape)]
    if ir_version < 4:
        inputs += [helper.make_tensor_value_info(one.name, one.data_type, one.dims) for one in tensors]
    output = helper.make_tensor_value_info("y", onnx.TensorProto.FLOAT, None)
    graph = helper.make_graph(nodes, "model", inputs, [output], tensors)
    onnx.save(helper.make_model(graph, ir_version=ir_version, opset_imports=[helper.make_opsetid("", opset)]), path)


def noise(*shape):
    return torch.randn(shape).numpy()
