"""Dumps of compiled models: TorchAir's and ATB's, which are synthetic, and MindSpore's, which are real."""

import json
import tarfile
from pathlib import Path

import numpy as np
from raw_dumps import write_atb

from bench.ascend_files import T0, Tensor, write_dump

MINDSPORE = Path(__file__).resolve().parents[1] / "data/kernel_dumps/dumps.tar.xz"


def one(folder, pattern):
    (path,) = Path(folder).rglob(pattern)
    return path


def statistics(values):
    wide = np.asarray(values, np.float64)
    return wide.max(), wide.min(), wide.mean(), np.linalg.norm(wide.ravel())


def unpack_mindspore(**runs):
    """Gives each real run the name of its keyword."""
    with tarfile.open(MINDSPORE) as tar:
        for name, run in runs.items():
            for member in tar:
                if member.isfile() and member.name.startswith(run + "/"):
                    path = Path(name + member.name.removeprefix(run))
                    path.parent.mkdir(parents=True, exist_ok=True)
                    path.write_bytes(tar.extractfile(member).read())


def to_statistics(root):
    """Replaces the files of a MindSpore dump by the table that a device would write."""
    for folder in {path.parent for path in Path(root).rglob("*.npy")}:
        lines = ["Op Type,Op Name,Task ID,Stream ID,Timestamp,IO,Slot,Data Size,Data Type,Shape"]
        lines[0] += ",Max Value,Min Value,Avg Value,L2Norm Value"
        for path in sorted(folder.glob("*.npy"), key=lambda path: path.name.split(".")[4]):
            values = np.load(path)
            shape = ",".join(map(str, values.shape))
            numbers = "".join(f"{number:g}," for number in statistics(values)) if values.size else ",,,,"
            lines.append(f'{",".join(path.name.split(".")[:7])},{values.nbytes},{values.dtype},"({shape})",{numbers}')
            path.unlink()
        (folder / "statistic.csv").write_text("\n".join(lines) + "\n")


class Atb:
    """An embedding, layers of a norm, two products and a residual, and a head. `faults` changes results by name."""

    HEADER = "Device and PID,Execution Count,Op Name,Op Type,Op Id,Input/Output,Index,Dtype,Format,Shape"
    HEADER += ",Max,Min,Mean,Norm,Tensor Path"

    def __init__(self, root, dtype="float16", task="tensor", children=True, faults=None, layers=2, device=0, step=0):
        self.dtype, self.task, self.children, self.faults = dtype, task, children, faults or {}
        self.process, self.step = f"{device}_{1000 + len(root)}", step
        self.folder = Path(root, "atb_dump_data/data", self.process, str(step))
        self.layers = Path(root, "atb_dump_data/info/layer", self.process)
        self.random, self.rows = np.random.default_rng(step), [self.HEADER]
        table, ids = self.weight(32, 64), self.random.integers(32, size=16)
        x = self.op("0_WordEmbedding", [table, ids], lambda table, ids: 8 * table[ids])
        for number in range(1, layers + 1):
            x = self.layer(f"{number}_Prefill_layer", x)
        self.op(f"{layers + 1}_LmHead", [x, self.weight(32, 64)], lambda x, weight: x @ weight.T)
        self.folder.mkdir(parents=True, exist_ok=True)
        (self.folder / "statistic.csv").write_text("\n".join(self.rows) + "\n")

    def weight(self, *shape):
        return (self.random.normal(size=shape) / shape[-1] ** 0.5).astype(self.dtype)

    def dump(self, op, role, index, values, link=None):
        if "/" in op and not self.children:
            return
        ids, names = zip(*(part.split("_", 1) for part in op.split("/")), strict=True)
        file = f"{op}/{'before/in' if role == 'input' else 'after/out'}tensor{index}.bin"
        if self.task != "statistics":
            code = {"float32": 0, "float16": 1, "int64": 9}[values.dtype.name]
            write_atb(self.folder / file, code, values.shape, b"" if link else values.tobytes(), link)
        numbers = ["N/A"] * 4 if self.task == "tensor" else [f"{number:f}" for number in statistics(values)]
        path = "N/A" if self.task == "statistics" else f"/dump/atb_dump_data/data/{self.process}/{self.step}/{file}"
        cells = [self.process, self.step, "/".join(names), names[-1], "_".join(ids), role, index, values.dtype, "nd"]
        self.rows.append(",".join(map(str, [*cells, "x".join(map(str, values.shape)), *numbers, path])))

    def changed(self, name, values):
        return self.faults.get(name, lambda values: values)(values).astype(values.dtype)

    def op(self, name, inputs, compute):
        inputs = [self.changed(f"{name}.{index}", values) for index, values in enumerate(inputs)]
        for index, values in enumerate(inputs):
            self.dump(name, "input", index, values)
        wide = [values.astype(np.float32) if values.dtype.kind == "f" else values for values in inputs]
        result = self.changed(name, compute(*wide).astype(self.dtype))
        self.dump(name, "output", 0, result)
        return result

    def layer(self, name, x):
        gain, up, down = 1 + self.weight(64), self.weight(128, 64), self.weight(64, 128)
        gain, up, down = (self.changed(f"{name}.{index}", w) for index, w in enumerate((gain, up, down), 1))
        for index, values in enumerate((x, gain, up, down)):
            self.dump(name, "input", index, values)
        steps = [
            ("RmsNormOperation", ["x", "gain"], lambda x, gain: gain * x / np.sqrt((x * x).mean(-1, keepdims=True))),
            ("LinearOperation", ["0", "up"], lambda x, weight: x @ weight.T),
            ("ActivationOperation", ["1"], np.tanh),
            ("LinearOperation", ["2", "down"], lambda x, weight: x @ weight.T),
            ("ElewiseOperation", ["x", "3"], np.add),
        ]
        number, known, nodes = name.split("_")[0], {"x": x, "gain": gain, "up": up, "down": down}, []
        for index, (kind, reads, compute) in enumerate(steps):
            known[str(index)] = self.op(f"{name}/{index}_{kind}", [known[read] for read in reads], compute)
            nodes.append({"opName": f"{kind}_{number}_{index}", "inTensors": reads, "outTensors": [str(index)]})
        self.dump(name, "output", 0, known["4"], f"{number}_4_outtensor0.bin" if self.children else None)
        self.layers.mkdir(parents=True, exist_ok=True)
        graph = {"opName": f"Prefill_layer_{number}", "nodes": nodes}
        (self.layers / f"Prefill_layer_{number}.json").write_text(json.dumps(graph))
        return known["4"]


class TorchAir:
    """Blocks of relu(x @ w + b) ** 2, as FX nodes or as a device runs them. `faults` changes results by name."""

    def __init__(self, blocks=1, graph=1, rank=0, tokens=(0,)):
        self.graph, self.rank, self.tokens = graph, rank, tokens
        self.ops = []  # Each has its name, its type, its FX node, what it reads and what it computes.
        x = "x"
        for block in range(blocks):
            s = f"_{block}" if block else ""
            self.ops += [
                (f"MatMul{s}", "MatMul", f"mm{s}-aten.mm.default", [x, f"w{s}"], np.matmul),
                (f"Add{s}", "Add", f"add{s}-aten.add.Tensor", [f"MatMul{s}", f"b{s}"], np.add),
                (f"Relu{s}", "Relu", f"relu{s}-aten.relu.default", [f"Add{s}"], lambda x: np.maximum(x, 0)),
                (f"Mul{s}", "Mul", f"mul{s}-aten.mul.Tensor", [f"Relu{s}"] * 2, np.multiply),
            ]
            x = f"Mul{s}"

    def inputs(self, token):
        random = np.random.default_rng([self.graph, self.rank, token])
        shapes = {"x": (16, 32), "w": (32, 32), "b": (32,)}
        names = [read for op in self.ops for read in op[3] if read[0] in shapes]
        return {name: (random.normal(size=shapes[name[0]]) / 4).astype(np.float16) for name in names}

    def fx(self, root="fx", older=False):
        for token in self.tokens:
            folder = f"data_dump/{token + 1}/gm_20260101_dump"
            if not older:
                folder = f"worldsize2_global_rank{self.rank}/graph_{self.graph}/{token}"
            folder = Path(root, "msprobe_fx_dump", folder)
            folder.mkdir(parents=True)
            known = {name: values.astype(np.float32) for name, values in self.inputs(token).items()}
            for order, (name, _, node, reads, compute) in enumerate(self.ops):
                known[name] = compute(*(known[read] for read in reads))
                for role, names in ("INPUT", reads), ("OUTPUT", [name]):
                    for index, tensor in enumerate(names):
                        np.save(folder / f"{node}.{role}.{index}.20260101000000{order:06}.npy", known[tensor])
        return root

    def text(self):
        blocks = [f'op {{\n  name: "{name}"\n  type: "Data"\n  output_desc {{\n  }}\n}}' for name in self.inputs(0)]
        for name, kind, node, reads, _ in self.ops:
            lines = [f'name: "{name}"', f'type: "{kind}"', *(f'input: "{read}:0"' for read in reads)]
            attribute = f'attr {{ key: "_fx_tensor_name" value {{ s: "{node}.OUTPUT.0" }} }}'
            lines.append(f"output_desc {{ dtype: DT_FLOAT16 shape {{ dim: -1 dim: 32 }} {attribute} }}")
            blocks.append("op {\n  " + "\n  ".join(lines) + "\n}")
        blocks.append(f'op {{\n  name: "NetOutput"\n  type: "NetOutput"\n  input: "{self.ops[-1][0]}:0"\n}}')
        return f'name: "graph_{self.graph}"\n' + "\n".join(blocks) + "\n"

    def ge(self, root="ge", fused=(), tiled=False, faults=None, older=False, addresses=True):
        """`fused` maps a name to its originals. With `tiled`, a TransData is inserted before the first product."""
        top = Path(root, "msprobe_ge_dump")
        top.mkdir(parents=True, exist_ok=True)
        name = f"dynamo_original_graph_{self.graph}_rank_{self.rank}_pid_100_ts_20260101000000000000.txt"
        (top / name).write_text(self.text())
        device = top / ("" if older else f"worldsize2_global_rank{self.rank}") / "20260101000001" / str(self.rank)
        for token in self.tokens:
            folder = device / f"graph_{self.graph}_0" / str(self.graph) / str(token)
            self.run(folder, self.inputs(token), dict(fused), tiled, faults or {}, addresses)
        return root

    def run(self, folder, inputs, fused, tiled, faults, addresses):
        known, written = {}, []

        def put(name, values, layout="ND"):
            values = faults.get(name, lambda values: values)(values)
            known[name] = Tensor(values.astype(np.float16), fmt=layout)
            known[name].address = len(known) << 20 if addresses else 0

        def dump(kind, name, reads, result):
            written.append(name)
            path = folder / f"{kind}.{name}.{len(written)}.6.{T0 + 1000 * len(written)}"
            write_dump(path, name, [known[read] for read in reads], [known[result]])

        for name, values in inputs.items():
            put(name, values)
        if tiled:
            put("trans_TransData_0", known["x"].values, "FRACTAL_NZ")
            dump("TransData", "trans_TransData_0", ["x"], "trans_TransData_0")
        groups = {member: (name, members) for name, members in fused.items() for member in members}
        outer = []
        for name, kind, _, reads, compute in self.ops:
            reads = ["trans_TransData_0" if tiled and read == "x" else read for read in reads]
            put(name, compute(*(known[read].values.astype(np.float32) for read in reads)))
            group, members = groups.get(name, (name, [name]))
            outer += [read for read in reads if read not in members]
            if name == members[-1]:
                dump("AutomaticBufferFusionOp" if len(members) > 1 else kind, group, outer, name)
                outer = []
