"""One small network, as an ONNX model and as an .om that the stand-in for ais_bench can run."""

import json
import os
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np
import onnx
import pytest
from om_files import write_om, write_om2
from onnx import helper, numpy_helper

from bench.ascend_files import Tensor, attrs, graph_op, listed

RANDOM = np.random.RandomState(0)
WEIGHTS = {
    "w1": RANDOM.standard_normal((8, 3, 1, 1)),
    "w2": RANDOM.standard_normal((8, 5)),
    "b": RANDOM.standard_normal(5),
    "two": np.array(2.0),
}
ATC_FLAGS = {"dymBatch": "--dynamic_batch_size=", "dymDims": "--dynamic_dims ", "dymHW": "--dynamic_image_size="}


@pytest.fixture(autouse=True)
def stand_in(monkeypatch):
    here = Path(__file__).resolve().parent
    monkeypatch.setenv("PYTHONPATH", os.pathsep.join([str(here / "stand_in"), str(here.parents[1])]))
    monkeypatch.delenv("ASCEND_TOOLKIT_HOME", raising=False)


def calls(model="net.om"):
    """The arguments of each run of that model."""
    log = Path(model).with_suffix(".calls")
    return [json.loads(line) for line in log.read_text().splitlines()] if log.exists() else []


@dataclass
class Network:
    """x, or x - z, goes through a convolution, a ReLU, a mean and a linear layer. Each tail doubles the last output."""

    shape: tuple = (2, 3, 4, 6)
    inputs: tuple = ("x",)
    tails: int = 0
    names: dict = field(default_factory=dict)  # Other names for the nodes.
    aipp_layout: str = "NC1HWC0"
    scalars: tuple = ()  # The inputs without axes.
    total: bool = False  # Whether the sum of the first output is one too.
    output_dtype: str = "f32"  # Of the .om's first output.

    def name(self, node):
        return self.names.get(node, node)

    def outputs(self):
        return ["bias", *(f"tail{n}" for n in range(self.tails))]

    def onnx(self, path="net.onnx", weights=WEIGHTS):
        def node(name, kind, *inputs, **attributes):
            tensors = [tensor if tensor in (*weights, *self.inputs) else f"{tensor}_out" for tensor in inputs]
            return helper.make_node(kind, tensors, [f"{name}_out"], self.name(name), **attributes)

        nodes = [node("sub", "Sub", *self.inputs)] if len(self.inputs) > 1 else []
        nodes += [
            node("conv", "Conv", "sub" if nodes else self.inputs[0], "w1"),
            node("relu", "Relu", "conv"),
            node("pool", "ReduceMean", "relu", axes=[2, 3], keepdims=0),
            node("fc", "MatMul", "pool", "w2"),
            node("bias", "Add", "fc", "b"),
        ]
        outputs = self.outputs()
        nodes += [node(outputs[n + 1], "Mul", outputs[n], "two") for n in range(self.tails)]
        if self.total:
            nodes.append(node("total", "ReduceSum", "bias", keepdims=0))
            outputs.append("total")
        axes = [size if size >= 0 else symbol for size, symbol in zip(self.shape, "nchw", strict=True)]
        graph = helper.make_graph(
            nodes,
            "net",
            [
                helper.make_tensor_value_info(name, onnx.TensorProto.FLOAT, [] if name in self.scalars else axes)
                for name in self.inputs
            ],
            [helper.make_tensor_value_info(f"{name}_out", onnx.TensorProto.FLOAT, None) for name in outputs],
            [numpy_helper.from_array(values.astype(np.float32), name) for name, values in weights.items()],
        )
        onnx.save(helper.make_model(graph, opset_imports=[helper.make_opsetid("", 13)], ir_version=8), path)
        return path

    def _ops(self, shape, dtype, aipp, suffix=""):
        ops = []

        def op(name, kind, inputs, dims, out="f16", layout="ND", stands_for=(), **more):
            originals = [self.name(node) for node in stands_for]
            tensor = Tensor(np.zeros([abs(size) for size in dims]), out, layout)
            edges = [f"{self.name(edge)}{suffix}:0" for edge in inputs]
            inserted = kind in ("Cast", "TransData", "Aipp", "Reshape")
            descriptors = [(tensor, originals[-1] if originals else None, 0)]
            made = graph_op(len(ops), self.name(name) + suffix, kind, edges, descriptors, originals or None)
            made["attr"] += attrs({**more, "_datadump_original_op_names": listed("s", []) if inserted else None})
            if -1 in dims:
                made["output_desc"][0]["shape"]["dim"] = [-1] * len(tensor.shape) if layout != "ND" else list(dims)
            ops.append(made)

        n, _, h, w = shape
        # Against the order of the inputs, which only their attribute gives.
        for index, name in reversed(list(enumerate(self.inputs))):
            parent = {"_parent_node_index": {"i": index + 1}} if suffix else {}
            if name in self.scalars:
                op(name, "Data", [], (), dtype, index={"i": index})
                op(f"{name}_5d", "Cast", [name], ())
                continue
            op(name, "Data", [], (n, h, w, 3) if aipp else shape, "u8" if aipp else dtype, index={"i": index}, **parent)
            if aipp:
                op(f"{name}_5d", "Aipp", [name], shape, "f16", self.aipp_layout, **aipp)
            else:
                op(f"{name}_half", "Cast", [name], shape)
                op(f"{name}_5d", "TransData", [f"{name}_half"], shape, "f16", "NC1HWC0")
        for name, values in WEIGHTS.items():
            op(name, "Const", [], values.shape)
        images = [f"{name}_5d" for name in self.inputs]
        if len(images) > 1:
            op("sub", "Sub", images, shape, "f16", "NC1HWC0", ["sub"])
        op(
            "conv",
            "Conv2D",
            ["sub" if images[1:] else images[0], "w1"],
            (n, 8, h, w),
            "f16",
            "NC1HWC0",
            ["conv", "relu"],
        )
        op("pool", "ReduceMeanD", ["conv"], (n, 8), stands_for=["pool"])
        op("fc", "MatMulV2", ["pool", "w2", "b"], (n, 5), stands_for=["fc", "bias"])
        results = ["fc", *self.outputs()[1:]]
        for index in range(self.tails):
            op(results[index + 1], "Mul", [results[index], "two"], (n, 5), stands_for=[results[index + 1]])
        op("fc_float", "Cast", ["fc"], (n, 5), self.output_dtype)
        if self.total:
            op("total", "ReduceSumD", ["fc"], (1,), "f32", stands_for=["total"])
            op("total_0d", "Reshape", ["total"], (), "f32")
            results.append("total_0d")
        edges = [f"{self.name(name)}{suffix}:0" for name in ["fc_float", *results[1:]]]
        places = [{"attr": attrs({"_parent_node_index": {"i": index}})} for index in range(len(edges)) if suffix]
        return [*ops, {**graph_op(len(ops), "output" + suffix, "NetOutput", edges, []), "input_desc": places}]

    def _geared_graphs(self, flag, gears, dtype, aipp):
        graphs = []
        for number, gear in enumerate(gears):
            sizes = iter(gear)
            shape = [next(sizes) if size == -1 else size for size in self.shape]
            graphs.append(
                {"name": f"Batch_{number}", "op": self._ops(shape, dtype, aipp, f"_ascend_mbatch_batch_{number}")}
            )
        root = [op for op in self._ops(shape, dtype, aipp) if op["type"] == "Data"]
        n, c, h, w = self.shape
        for op in root:
            op["attr"] += attrs({"_mbatch_origin_input_dims": listed("i", [n, h, w, c] if aipp else [n, c, h, w])})
        root.append(graph_op(8, "ascend_mbatch_shape_data", "Data", [], [(Tensor([0], "i64"), None, 0)]))
        edges = [f"{name}:0" for name in ["ascend_mbatch_shape_data", *self.inputs]]
        case = graph_op(9, "case", "Case", edges, [(Tensor(np.zeros((shape[0], 5)), self.output_dtype), None, 0)])
        case["attr"] += attrs({f"_pred_value_{number}": listed("i", gear) for number, gear in enumerate(gears)})
        kind, order = {"i": 1 + ["dymBatch", "dymHW", "dymDims"].index(flag)}, listed("s", list(self.inputs))
        case["attr"] += attrs({"mbatch_dynamic_type": kind, "user_designate_shape_order": order})
        root.append({**case, "subgraph_name": [graph["name"] for graph in graphs]})
        return [{"name": "net", "op": [*root, graph_op(10, "output", "NetOutput", ["case:0"], [])]}, *graphs]

    def om(
        self,
        path="net.om",
        flag=None,
        gears=(),
        atc=None,
        dtype="f32",
        aipp=None,
        aipp_as_text=False,
        ranges=(),
        **behaviour,
    ):
        """`flag` is the one that ais_bench needs for the shapes. `behaviour` holds faults, undumped and trouble.

        With `atc` false, the model is as the graph-building API writes it, and `ranges` are those of its first input.
        With `weights` None, they lie in the folder weight beside it.
        """
        height, width = (max(size, 0) for size in self.shape[2:])
        settings = {"src_image_size_h": height, "src_image_size_w": width}
        if aipp_as_text:
            text = ",".join(f"{key}:{value}" for key, value in {"input_format": aipp, **settings}.items())
            aipp_attributes = {"aipp_config_path": {"s": text}}
        else:
            settings["input_format"] = {"YUV420SP_U8": 1, "RGB888_U8": 3}.get(aipp, 99)
            aipp_attributes = {"aipp": {"func": {"attr": attrs({key: {"i": n} for key, n in settings.items()})}}}
        aipp_attributes = aipp_attributes if aipp else None
        graphs = (
            self._geared_graphs(flag, gears, dtype, aipp_attributes)
            if gears
            else [{"name": "net", "op": self._ops(self.shape, dtype, aipp_attributes)}]
        )
        shapes = ";".join(f"{name}:{','.join(map(str, self.shape))}" for name in self.inputs)
        command = f"atc --model=net.onnx {atc or '--input_shape=' + shapes} --framework 5"
        if gears:
            listing = (",".join(map(str, gear)) for gear in gears)
            command += f" {ATC_FLAGS[flag]}{(',' if flag == 'dymBatch' else ';').join(listing)}"
        if ranges:
            rows = {"list_list_int": {"list_list_i": [{"list_i": ends} for ends in ranges]}}
            graphs[0]["op"][0]["output_desc"][0]["attr"] += attrs({"shape_range": rows})
        model = {"name": "net", "graph": graphs, "attr": attrs({"atc_cmdline": {"s": "" if atc is False else command}})}
        recipe = {"graphs": graphs, "flag": flag, "gears": gears, "dtype": dtype, "aipp": aipp}
        recipe |= {"inputs": self.inputs, "shape": self.shape, "faults": {}, "undumped": [], "trouble": None}
        recipe |= {"weights": {name: values.tolist() for name, values in WEIGHTS.items()}, **behaviour}
        recipe |= {"scalars": self.scalars, "log": str(Path(path).absolute().with_suffix(".calls"))}
        if recipe["weights"] is None:
            del recipe["weights"]
            Path(path).with_name("weight").mkdir()
            Path(path).with_name("weight").joinpath("all").write_text(json.dumps(WEIGHTS, default=np.ndarray.tolist))
        kernels = b"RECIPE" + json.dumps(recipe).encode()
        write_om2(path, model, kernels) if Path(path).suffix == ".om2" else write_om(path, model, True, weights=kernels)
        return path

    def both(self, **options):
        return self.om(**options), self.onnx()
