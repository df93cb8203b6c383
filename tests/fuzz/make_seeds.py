"""Writes inputs/*/seed-*, from the tests' own files and writers: python tests/fuzz/make_seeds.py OPDIFF."""

import io
import json
import pickle
import struct
import subprocess
import sys
import tempfile
import zipfile
from contextlib import chdir
from pathlib import Path

import numpy as np
import onnx
from onnx import TensorProto, helper

HERE = Path(__file__).resolve().parent
DATA = HERE.parent / "data"
sys.path += [str(HERE.parent / "cli"), str(HERE.parents[1])]

import ascend_nets  # noqa: E402
import dumps  # noqa: E402
import jobs  # noqa: E402
import kernel_dumps  # noqa: E402
import om_files  # noqa: E402
import onnx_nets  # noqa: E402
import raw_dumps  # noqa: E402
import test_gguf  # noqa: E402
import test_quantized_layouts  # noqa: E402

from bench import ascend_files  # noqa: E402

SEPARATOR = b"\n--8<--\n"


def read(path):
    return Path(path).read_bytes()


def pickles():
    for name in ("bare.pt", "legacy.pt", "pickled.pkl"):
        yield name, read(DATA / "tensor_files" / name)
    for name in ("kinds", "dtypes", "protocol1", "protocol5"):
        with zipfile.ZipFile(DATA / "tensor_files" / f"{name}.pt") as archive:
            storages = [archive.read(member) for member in archive.namelist() if "/data/" in member]
            yield name, SEPARATOR.join([archive.read(f"{name}/data.pkl"), *storages])
    again = io.BytesIO()
    with (
        zipfile.ZipFile(DATA / "tensor_files/bare.pt") as old,
        zipfile.ZipFile(again, "w", zipfile.ZIP_DEFLATED) as new,
    ):
        for member in ("bare/data.pkl", "bare/byteorder", "bare/data/0"):
            with new.open(member, "w", force_zip64=True) as file:
                file.write(old.read(member))
    yield "deflated.pt", again.getvalue()
    yield "arrays", pickle.dumps({"a": [np.ones((2, 3, 2), "f2").transpose(1, 0, 2), np.zeros(0)]}, 5)


def arrays():
    for name in ("fortran.npy", "stored.npz", "deflated.npz"):
        yield name, read(DATA / "tensor_files" / name)
    yield "header", b"{'descr': '<f2', 'fortran_order': True, 'shape': (20L, 3, 17), }"


def safetensors():
    yield "dtypes", read(DATA / "tensor_files/dtypes.safetensors")
    yield "header", b'{"__metadata__":{"a":"\\u00e9"},"w":{"dtype":"BF16","shape":[2,3],"data_offsets":[4,16]}}'


def gguf():
    for name in test_gguf.DECODED.split():
        kind = test_gguf.TYPES[name]
        tensors = {"w": (test_gguf.random_blocks(kind, 1, 256), kind), "b": (np.ones(2, "f2"), None)}
        yield name, read(test_gguf.write(tensors, prepare=lambda writer: writer.add_array("list", [["a"], ["b"]])))


def quantized():
    for name, (parts, _, config) in test_quantized_layouts.LAYOUTS.items():
        if name in ("gptq-2", "gptq-4", "gptq-8"):
            continue
        content = read(test_quantized_layouts.write(parts, config) / "model.safetensors")
        # Only these have parts whose elements say how the others are laid out.
        is_whole = name.startswith(("gptq", "pack", "bitsandbytes-4"))
        header = content[8 : 8 + int.from_bytes(content[:8], "little")]
        yield name, json.dumps({"quantization_config": config}).encode() + SEPARATOR + (content if is_whole else header)


def distributed():
    for name, count in ("dcp-safetensors", 4), ("dcp", 2):
        folder = DATA / "checkpoints/torch-2.16" / name
        files = sorted(folder.glob("*.distcp"))[:count]
        yield name, SEPARATOR.join(map(read, [folder / ".metadata", *files]))


def rank_files():
    for folder in sorted(DATA.glob("checkpoints/torch-*/ranks*")):
        pickles = (zipfile.ZipFile(path).read(f"{path.stem}/data.pkl") for path in sorted(folder.iterdir()))
        yield f"{folder.parent.name}-{folder.name}", SEPARATOR.join(pickles)


def mindspore():
    for name in ("checked", "dtypes", "int4"):
        yield name, read(DATA / f"checkpoints/mindspore/{name}.ckpt")
    yield "sliced", read(DATA / "checkpoints/mindspore/sliced.ckpt")[:-17]


def dump_json():
    x = dumps.floats(1, np.nan)
    sent = dumps.Record(class_type="P2POp", op="isend", peer=1, tensor=None)
    stack = [dumps.frame("net.py", 9, "return x")]
    ops = [
        dumps.call("Torch.cat", [[x], slice(1, 2), 2**70, sent], [], kwargs={"é": -0.5}, parent="Module.N.forward.0"),
        dumps.module("N", [None], [x], parameters={"weight": x}, stack=stack),
        dumps.Op("Module.N.parameters_grad.0", outputs={"weight": [x]}),
        dumps.call("Torch.cat", [], [], phase="backward"),
    ]
    for task in ("tensor", "md5"):
        folder = dumps.write_dump(task, ops, task, grouped_stacks=task == "md5")
        files = (json.loads(read(folder / f"{name}.json")) for name in ("dump", "stack", "construct"))
        yield task, SEPARATOR.join(json.dumps(file, separators=(",", ":")).encode() for file in files)
    folder = DATA / "recording/step0/rank0"
    yield "recording", read(folder / "recording.json") + SEPARATOR + read(next(folder.glob("*.safetensors")))


def header_of(path):
    dump = read(path)
    return dump[8 : 8 + struct.unpack_from("<Q", dump)[0]]


def nano_header():
    def record(tag, body):
        return struct.pack("<II", tag, len(body)) + body

    shapes = record(0, struct.pack("<5Q", 1, 1, 2, 2, 16)) + record(1, struct.pack("<4Q", 1, 3, 2, 2)) + record(2, b"x")
    rest = struct.pack("<3QI", 0, 0, 128, len(shapes)) + shapes
    inputs, outputs = struct.pack("<I3i", 1, 1, 3, 0) + rest, struct.pack("<I6i", 1, 1, 3, 0, 0, 0, 0) + rest
    return b"ZZZZ\1\0\0\0" + record(4, inputs) + record(5, outputs)


def ascend():
    tensor, field = ascend_files.Tensor, ascend_files.field
    shapes = {"NC1HWC0": (1, 3, 2, 2), "FRACTAL_Z": (4, 2, 1, 2), "FRACTAL_NZ": (2, 3, 17), "NDC1HWC0": (1, 3, 2, 1, 2)}
    for layout, shape in shapes.items():
        tiled = tensor(np.ones(shape), fmt=layout, group=2 if layout == "FRACTAL_Z" else 0)
        ascend_files.write_dump(Path("op"), "op", [tensor([1])], [tiled], buffers=[b"a"], spaces=[b"b"])
        yield layout, header_of("op")
    yield "bits", read(raw_dumps.write_outputs(raw_dumps.output(b"ab", 29, [3, 5])))
    yield "version1", field(1, "1.0") + field(3, field(1, 2) + field(3, ascend_files.dims([2])) + field(5, "abcd"))
    yield "nano", nano_header()
    yield "older-overflow", read(raw_dumps.write_record(".", 1, raw_dumps.older_record(1, 2, 3)))
    newer = raw_dumps.newer_record(0, 1, 2, 3, range(9), version=1)
    yield "newer-overflow", read(raw_dumps.write_outputs(raw_dumps.output(newer, 0, [])))
    yield "atb", read(raw_dumps.write_atb("atb.bin", 1, [2, 2], b"abcdefgh"))
    yield "atb-link", read(raw_dumps.write_atb("atb.bin", 1, [2, 2], link="0_outtensor0.bin"))
    net = ascend_nets.Net("slices").add("x", "Data", shape=(1, 3, 2, 2))
    net.sliced("add", "Add", ["x"], net.out("add", (1, 3, 2, 2)), axis=2, parts=2, manual=False)
    yield "slices", SEPARATOR.join(map(header_of, sorted(net.dir.iterdir(), reverse=True)))


def kernels():
    def joined(*patterns):
        return SEPARATOR.join(read(min(Path().rglob(pattern))) for pattern in patterns)

    kernel_dumps.Atb("atb", task="all", layers=1)
    yield "atb", joined("atb/**/statistic.csv", "Prefill_layer_1.json")
    kernel_dumps.unpack_mindspore(mindspore="golden")
    kernel_dumps.to_statistics("mindspore")
    yield "mindspore", joined("mindspore/**/statistic.csv", "ms_execution_order_*")
    kernel_dumps.TorchAir().ge(fused={"AddRelu": ["Add", "Relu"]}, tiled=True)
    headers = [header_of(path) for path in sorted(Path("ge").rglob("*.6.*"), key=lambda path: path.suffix)]
    yield "torchair", SEPARATOR.join([joined("dynamo_*"), *headers])


def om():
    ascend_nets.chain()
    model = json.loads(read("graph.json"))
    model["attr"] = [{"key": "aipp", "value": {"func": {"attr": [{"key": "on", "value": {"b": True}}]}}}]
    yield "json", json.dumps(model, separators=(",", ":")).encode()
    yield "graph", om_files.Encoder(False).model(model, model["graph"])
    ascend_nets.quantized()
    model = json.loads(read("graph.json"))
    yield "compressed-graph", om_files.Encoder(True).model(model, model["graph"])
    model["graph"] = [{"name": name, "op": model["graph"][0]["op"][:1]} for name in "ab"]
    yield "cann7", read(om_files.write_om("model.om", model))
    yield "cann8", read(om_files.write_om("model.om", model, cann8=True, model_per_graph=True))


def models():
    yield "mlp", onnx_nets.mlp(1, 2).SerializeToString()
    net, branch = onnx_nets.Net(), onnx_nets.Net()
    x = net.input("x", ["batch", 2])
    for kind in ("FLOAT", "DOUBLE", "FLOAT16", "INT4", "FLOAT4E2M1", "INT64", "UINT32"):
        net.weights.append(helper.make_tensor(kind, getattr(TensorProto, kind), [3], [1, 2, 3]))
    far = TensorProto(name="far", data_type=TensorProto.FLOAT, dims=[2000], data_location=TensorProto.EXTERNAL)
    far.external_data.add(key="location", value="data.bin")
    far.external_data.add(key="offset", value="8")
    net.weights.append(far)
    one = branch.add("Constant", "one", value=helper.make_tensor("", TensorProto.INT8, [], [1]))
    body = branch.graph(branch.add("Add", "sum", x, one, sizes=[1, -2], scales=[0.5], mode="a"))
    y = net.add("Twice", "call", net.add("If", "if", x, then_branch=body), "far", "INT4", "sparse")
    function = helper.make_function("", "Twice", ["a"], ["b"], [helper.make_node("Add", ["a", "a"], ["b"])], [])
    model = helper.make_model(net.graph(y), functions=[function])
    values, places = (onnx.numpy_helper.from_array(np.ones(1, int), name) for name in ("sparse", ""))
    model.graph.sparse_initializer.append(helper.make_sparse_tensor(values, places, [4]))
    yield "kinds", model.SerializeToString()


def frames(part):
    # Rows are only passed on.
    pieces = (
        bytes([part[12] << 3, kind]) + (plain[:300] if kind == 1 else plain) for kind, plain in jobs.frames_of(part)
    )
    return SEPARATOR.join(pieces)


def parts():
    def part(*options):
        command = [PROGRAM, "target", "golden", *options, "--part", "0/1", "-o", "."]
        subprocess.run(command, check=True, capture_output=True)
        return read("part-0-of-1.opdiff")

    jobs.write_reduced("target", 3)
    jobs.write_reduced("golden", 1)
    yield "whole", part("--ranks", "0")
    yield "ranks", frames(part("--explain", "Scale"))
    yield "node", frames(part("--node-local", "--ranks", "0-1"))
    yield "format-1-ranks", frames(read(DATA / "parts/format-1.opdiff"))
    for kind in "node", "options", "replayed", "shards":
        yield f"format-1-{kind}", frames(read(min((DATA / "parts/format-1" / kind).glob("*.opdiff"))))


PROGRAM = Path(sys.argv[1]).resolve()
MAKERS = {"pickle": pickles, "npy": arrays, "onnx": models} | {
    make.__name__: make
    for make in (
        safetensors,
        gguf,
        quantized,
        distributed,
        rank_files,
        mindspore,
        dump_json,
        ascend,
        om,
        kernels,
        parts,
    )
}
for target, make in MAKERS.items():
    with tempfile.TemporaryDirectory() as scratch, chdir(scratch):
        for seed, content in make():
            raw_dumps.write(HERE / "inputs" / target / f"seed-{seed}", content)
