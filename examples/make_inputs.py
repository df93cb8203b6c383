"""Write the inputs that the manual's commands name, into a new folder. ./dev examples runs this.

npu_dump and gpu_dump are the demo. The rest are small networks that the tests' writers compute in NumPy, each with one
fault. None comes from a device, whatever its name.
"""

import argparse
import json
import logging
import shutil
from contextlib import chdir
from pathlib import Path

import ascend_cnn
import cluster
import dumps
import networks
import numpy as np
import om_files
import om_models
import onnx
import onnx_nets
import raw_dumps
import sharded_nets
import tensor_files

from bench.ascend_files import T0
from bench.checkpoint_files import Llama

DEMO = Path(__file__).resolve().parent / "demo"


def rename_sides(target: str, golden: str) -> None:
    Path("target").rename(target)
    Path("golden").rename(golden)


def write_dumps() -> None:
    shutil.copytree(DEMO / "target", "npu_dump")
    shutil.copytree(DEMO / "golden", "gpu_dump")
    dumps.write_pair(networks.mlp(networks.float16, stem="blocks", depth=2), networks.mlp(depth=2))
    rename_sides("renamed_dump", "original_dump")


def write_ranks() -> None:
    faults = {(1, "layers.1.act"): networks.times(1.5)}
    cluster.write_runs(cluster.tensor_parallel, 4, tensor_files.bfloat16, faults)
    rename_sides("npu_ranks", "gpu_ranks")

    down = "layers.1.mlp.down"
    shards = np.split(sharded_nets.weights(down, sharded_nets.WIDTH, sharded_nets.HIDDEN), 4, axis=1)
    loaded_twice = {f"{down}.weight": lambda _, rank: shards[min(rank, 2)]}
    sharded_nets.write_sharded("tp4_dump", tp=4, level="modules", cast=tensor_files.bfloat16, faults=loaded_twice)
    sharded_nets.write_sharded("one_device_dump", level="modules")


def write_checkpoints() -> None:
    original = {f"layers.{i}.weight": dumps.noise(16, 16, seed=i) for i in range(3)}
    ported = original | {"layers.1.weight": original["layers.1.weight"].T.copy()}
    tensor_files.save("original.pt", original)
    tensor_files.save("ported.safetensors", {key: tensor_files.bfloat16(value) for key, value in ported.items()})

    llama = Llama(num_hidden_layers=2)
    llama.save("hf_model", llama.weights())
    converted = dict(llama.for_llama_cpp(llama.weights()))
    converted["blk.1.attn_k.weight"] = dict(llama.weights())["model.layers.1.self_attn.k_proj.weight"]
    llama.save_gguf("model-Q4_K.gguf", converted.items(), "Q4_K")


def write_ascend() -> None:
    ascend_cnn.Cnn(faults={"block/b/conv": networks.setting(np.s_[:, 16:], 0)})
    rename_sides("op_dumps", "onnx_dump")
    om_files.write_om("cnn.om", json.loads(Path("graph.json").read_text()))
    Path("graph.json").unlink()

    shutil.copytree("op_dumps", "overflow_dump")
    task = int(next(Path("op_dumps").glob("Conv2D.stem_conv.*")).name.split(".")[2])
    raw_dumps.write_record("overflow_dump", T0 + task * 1000 + 1, raw_dumps.older_record(task, stream=2, status=32))

    # Only the tests' stand-in for a device can run these.
    network = om_models.Network()
    network.onnx("model.onnx")
    network.om("model.om", faults={"pool": 1.25})
    network.om("other_build.om")


def write_onnx() -> None:
    logging.disable(logging.WARNING)  # The quantizer advises preprocessing.
    golden = onnx_nets.cnn()
    target = onnx_nets.with_weight(onnx_nets.static_int8(golden), "conv1.weight_scale", networks.times(1.5))
    Path("converted.onnx").unlink()
    logging.disable(logging.NOTSET)
    onnx.save(golden, "float.onnx")
    onnx.save(target, "int8.onnx")
    np.save("image.npy", dumps.noise(2, 8, 12, 12))


def write_inputs(folder: Path) -> None:
    folder.mkdir(parents=True)
    with chdir(folder):
        for write in write_dumps, write_ranks, write_checkpoints, write_ascend, write_onnx:
            write()


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    write_inputs(parser.parse_args().folder)
