"""Stands in for Huawei's ais_bench: it checks its arguments, computes the model in NumPy, and dumps every operator.

In place of an .om's kernels it reads the recipe that om_models.py puts into the file. That says where calls are logged.
"""

import argparse
import json
import os
import signal
import sys
import time
from pathlib import Path

import numpy as np

from bench.ascend_files import DTYPE, T0, Tensor, safe, write_dump

from . import paths

DTYPES = {dtype.graph_name: name for name, dtype in DTYPE.items()}
SHAPE_FLAGS = ("dymBatch", "dymDims", "dymShape", "dymHW")


def parse_arguments():
    parser = argparse.ArgumentParser(allow_abbrev=False)
    parser.add_argument("--model", type=paths.model, required=True)
    parser.add_argument("--input", type=paths.inputs, required=True)
    parser.add_argument("--acl_json_path", type=paths.acl_json, required=True)
    parser.add_argument("--output", type=paths.writable)
    parser.add_argument("--output_dirname", type=paths.writable)
    parser.add_argument("--batchsize", type=int)
    parser.add_argument("--device", type=int, choices=range(256), required=True)
    parser.add_argument("--warmup_count", choices=["0"], required=True)
    parser.add_argument("--outfmt", choices=["BIN", "NPY"], default="BIN")
    parser.add_argument("--outputSize")
    shapes = parser.add_mutually_exclusive_group()
    for flag in SHAPE_FLAGS:
        shapes.add_argument(f"--{flag}", type=paths.shapes)
    arguments = parser.parse_args()
    assert arguments.output or not arguments.output_dirname, "--output_dirname cannot be used alone"
    return arguments


def read_recipe(model):
    _, _, rest = model.read_bytes().partition(b"RECIPE")
    recipe, _ = json.JSONDecoder().raw_decode(rest.decode(errors="replace"))
    # CANN looks for external weights beside the file that it is given.
    if "weights" not in recipe:
        recipe["weights"] = json.loads((model.resolve().parent / "weight/all").read_text())
    return recipe


def open_sizes(arguments, recipe):
    """The sizes that stand for the -1s of each input."""
    given = [flag for flag in SHAPE_FLAGS if getattr(arguments, flag)]
    assert given == ([recipe["flag"]] if recipe["flag"] else []), f"the model needs {recipe['flag']}, not {given}"
    assert bool(arguments.outputSize) == bool(given), "--outputSize goes with dynamic shapes"
    if not given:
        return []
    text = getattr(arguments, given[0])
    if given[0] in ("dymBatch", "dymHW"):
        return [int(size) for size in text.split(",")]
    entries = [entry.split(":") for entry in text.split(";")]
    assert [name for name, _ in entries] == recipe["inputs"]
    sizes = [int(size) for size in entries[0][1].split(",")]
    assert all(fixed in (-1, size) for fixed, size in zip(recipe["shape"], sizes, strict=True))
    return [size for fixed, size in zip(recipe["shape"], sizes, strict=True) if fixed == -1]


def read_input(path, shape, recipe):
    if not recipe["aipp"]:
        return np.fromfile(path, DTYPE[recipe["dtype"]].storage).reshape(shape)
    n, _, h, w = shape
    return np.fromfile(path, np.uint8).reshape((n, h * 3 // 2, w) if recipe["aipp"] == "YUV420SP_U8" else (n, h, w, 3))


def preprocess(pixels):
    if pixels.ndim == 3:  # Takes the brightness alone.
        pixels = np.stack([pixels[:, : pixels.shape[1] * 2 // 3]] * 3, -1)
    return (pixels.transpose(0, 3, 1, 2) - np.array([100, 120, 140])[:, None, None]) / 64


KERNELS = {
    "Aipp": preprocess,
    "Cast": lambda x: x,
    "TransData": lambda x: x,
    "Sub": np.subtract,
    "Conv2D": lambda x, w: np.maximum(np.einsum("nchw,oc->nohw", x, w[:, :, 0, 0]), 0),
    "ReduceMeanD": lambda x: x.mean((2, 3)),
    "MatMulV2": lambda x, w, b: x @ w + b,
    "Mul": np.multiply,
    "ReduceSumD": lambda x: x.sum().reshape(1),
}


def compute(ops, feeds, recipe, folder):
    made = {}
    for task, op in enumerate(ops):
        name, inputs = op["name"], [made[edge.rpartition(":")[0]] for edge in op["input"] if edge]
        plain = name.split("_ascend_mbatch")[0]
        if op["type"] == "NetOutput":
            return inputs
        if op["type"] == "Reshape":  # It has no task, and so no dump.
            made[name] = Tensor(inputs[0].values.reshape(()), inputs[0].dtype)
            continue
        if op["type"] in KERNELS:
            values = KERNELS[op["type"]](*(tensor.values.astype(np.float32) for tensor in inputs))
        else:
            values = feeds[plain] if op["type"] == "Data" else np.array(recipe["weights"][plain])
        (descriptor,) = op["output_desc"]
        dtype = DTYPES[descriptor["dtype"]]
        values = np.asarray(values * recipe["faults"].get(plain, 1)).astype(
            "f4" if dtype == "bf16" else DTYPE[dtype].storage
        )
        made[name] = Tensor(values, dtype, descriptor["layout"])
        if op["type"] in KERNELS and folder and plain not in recipe["undumped"]:
            write_dump(folder / f"{op['type']}.{safe(name)}.{task}.2.{T0 + task}", name, inputs, [made[name]])
    raise AssertionError("the graph has no output")


def dump_folder(arguments, model_names, graph_name):
    """Like CANN, dumps nothing for a name that is not listed."""
    dump = json.loads(Path(arguments.acl_json_path).read_text())["dump"]
    assert (dump["dump_mode"], dump["dump_op_switch"]) == ("all", "off")
    assert Path(dump["dump_path"]).is_absolute() and Path(paths.writable(dump["dump_path"])).is_dir()
    assert dump["dump_list"][0]["model_name"] == Path(arguments.model).stem, "model_name is set incorrectly"
    listed = {entry["model_name"] for entry in dump["dump_list"]}
    if listed.isdisjoint(model_names):
        return None
    return Path(dump["dump_path"], time.strftime("%Y%m%d%H%M%S"), str(arguments.device), graph_name, "1", "0")


def save(outputs, arguments):
    """The real one splits each output along its first axis, as a NumPy array, whatever the format."""
    results = Path(arguments.output, arguments.output_dirname)
    results.mkdir(0o750)
    stem = Path(arguments.input.split(",")[0]).name.split(".")[0]
    for index, output in enumerate(outputs):
        assert output.dtype != "bf16", "NumPy has no such type"
        assert output.values.ndim > 0, "output_batchsize_axis 0 is invalid"
        path = results / f"{stem}_{index}.{arguments.outfmt.lower()}"
        np.save(path, output.values) if arguments.outfmt == "NPY" else output.values.tofile(path)
    Path(f"{results}_summary.json").write_text("{}")


def main():
    arguments = parse_arguments()
    model = Path(arguments.model)
    recipe = read_recipe(model)
    with open(recipe["log"], "a") as calls:
        print(json.dumps(vars(arguments)), file=calls)
    Path("fusion_result.json").write_text("{}")  # CANN writes in its working folder.
    sizes = open_sizes(arguments, recipe)
    if recipe["trouble"] == "dies":
        os.kill(os.getpid(), signal.SIGKILL)
    if recipe["trouble"] in ("fails", sizes):
        sys.exit("[ERROR] load model from file failed")

    graph = recipe["graphs"][1 + recipe["gears"].index(sizes) if recipe["gears"] else 0]
    shape = [sizes.pop(0) if size == -1 else size for size in recipe["shape"]]
    feeds = {
        name: read_input(file, () if name in recipe["scalars"] else shape, recipe)
        for name, file in zip(recipe["inputs"], arguments.input.split(","), strict=True)
    }
    assert arguments.batchsize or feeds[recipe["inputs"][0]].ndim > 0, "the first input has no batch axis"
    folder = dump_folder(arguments, [graph["name"]] if recipe["gears"] else [model.stem, "net"], graph["name"])
    outputs = compute(graph["op"], feeds, recipe, None if recipe["trouble"] == "dumps nothing" else folder)
    if arguments.outputSize:
        room = map(int, arguments.outputSize.split(","))
        assert all(len(output.payload()) <= size for output, size in zip(outputs, room, strict=True)), "too small"
    if arguments.output:
        save(outputs if recipe["trouble"] != "no outputs" else [], arguments)


main()
