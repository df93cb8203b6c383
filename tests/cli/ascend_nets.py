"""Small Ascend builds whose dumps are their goldens, rounded to float16."""

from pathlib import Path

from bench import ascend_files

SHAPE = (1, 20, 3, 2)
GRAPH = ("--graph", "graph.json")


class Net(ascend_files.Net):
    def __init__(self, side="target", golden="golden", root=".", noise_seed=0):
        super().__init__(Path(root), 1, side, noise_seed, golden)

    def out(self, golden, shape=SHAPE, fmt="NC1HWC0", origin=None, **more):
        return super().out(golden, shape, fmt, origin, **{"error": 0, **more})

    def add(self, name, kind, *inputs, originals=None, dump=True, **more):
        """An operator with one output, which stands for that of its last original."""
        out = self.out(originals[-1] if originals else name, named=bool(originals), **more)
        self.op(name, kind, inputs, [out], originals, dump)
        return self

    def end(self, *results, file="graph.json", name="net"):
        self.op("Node_Output", "NetOutput", results, [], [])
        self.finish(file, name)
        return self

    def file(self, name):
        (path,) = self.dir.glob(f"*.{name}.*")
        return path


def chain(net=None, **changes):
    """x, then a fused convolution, a pool and a Relu. A keyword gives the arguments of that operator's output."""
    net = net or Net()
    net.add("x", "Data", fmt="NCHW")
    net.inserted("trans_TransData_0", "TransData", "x", "NC1HWC0")
    net.add("w", "Const", fmt="FRACTAL_Z", save=False)
    net.add("conv", "Conv2D", "trans_TransData_0", "w", originals=["conv", "bn"], **changes.get("conv", {}))
    net.add("pool", "MaxPool", "conv", **changes.get("pool", {}))
    net.add("relu", "Relu", "pool", **changes.get("relu", {}))
    return net.end("relu")


def quantized():
    """A convolution between a quantizer and a dequantizer, and the JSON that leads back to the original model."""
    net = Net().add("x", "Data")
    net.add("conv_quant_layer", "AscendQuant", "x", dtype="i8", c0=32, save=False)
    net.add("conv", "Conv2D", "conv_quant_layer", dtype="i32", save=False)
    net.add("conv_dequant_layer", "AscendDequant", "conv", truth=net.truth("conv:0", SHAPE), save=False)
    net.save_golden("conv", 0, net.truth("conv:0", SHAPE))
    net.add("relu", "Relu", "conv_dequant_layer")
    rules = []
    for op in net.ops:
        original = "conv" if op["name"].startswith("conv") else op["name"]
        made = (net.made[op["name"] + ":0"], original, 0)
        rules.append(ascend_files.graph_op(len(rules), op["name"], op["type"], op["input"], [made], [original]))
    ascend_files.write_graph(Path("quant.json"), rules)
    return net.end("relu")


def msaccucmp(opdiff, *options, target="target", golden="golden", graph="graph.json"):
    folder = Path(f"table{len(list(Path().glob('table*')))}")
    words = ["compare", "-m", target, "-g", golden, *(["-f", graph] if graph else []), *options, "-out", folder]
    return opdiff.run("msaccucmp", *words, folder=folder)


def by_tensor(outcome):
    return {row["TensorIndex"]: row for row in outcome.rows if row["TensorIndex"] != "NaN"}


def agreeing(outcome):
    """The tensors of msaccucmp's table whose elements are the golden's."""
    rows = by_tensor(outcome).items()
    return [name for name, row in rows if float(row["MaxAbsoluteError"]) < 0.01]
