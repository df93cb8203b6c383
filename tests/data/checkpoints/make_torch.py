"""Writes distributed checkpoints and rank files with PyTorch itself, on four gloo ranks: python make_torch.py.

It writes into a folder named after PyTorch's version, since what a DTensor pickles has changed over time.
tests/cli/test_distributed_checkpoints.py states the values that the files hold.
"""

import inspect
import os
import shutil
import tempfile
from pathlib import Path
from typing import Any

import torch
import torch.distributed as dist
import torch.distributed.checkpoint as dcp
from torch.distributed._shard import sharded_tensor
from torch.distributed.device_mesh import DeviceMesh, init_device_mesh
from torch.distributed.fsdp import fully_shard
from torch.distributed.tensor import DTensor, Partial, Replicate, Shard, distribute_tensor
from torch.distributed.tensor.parallel import ColwiseParallel, RowwiseParallel, parallelize_module

RANKS = 4
FOLDER = "torch-" + ".".join(torch.__version__.split(".")[:2])


def counting(first: int, *shape: int) -> torch.Tensor:
    return torch.arange(first, first + torch.Size(shape).numel(), dtype=torch.float32).reshape(shape)


def trained(mesh: DeviceMesh) -> dict[str, Any]:
    """FSDP2 over tensor parallelism, which cuts the rows of `up` twice."""
    model = torch.nn.ModuleDict({"up": torch.nn.Linear(3, 8, bias=False), "down": torch.nn.Linear(8, 3, bias=False)})
    model.load_state_dict({"up.weight": counting(0, 8, 3), "down.weight": counting(100, 3, 8)})
    parallelize_module(model, mesh["tp"], {"up": ColwiseParallel(), "down": RowwiseParallel()})
    holder = torch.nn.Sequential()
    holder.add_module("mlp", model)
    fully_shard(holder, mesh=mesh["dp"])
    return holder.state_dict()


def state(mesh: DeviceMesh, line: DeviceMesh) -> dict[str, Any]:
    return trained(mesh) | {
        "uneven.weight": distribute_tensor(counting(10, 5, 2).bfloat16(), line, [Shard(0)]),  # The last rank has none.
        "hybrid.weight": distribute_tensor(counting(300, 2, 5), mesh, [Replicate(), Shard(1)]),
        "norm.weight": distribute_tensor(counting(400, 3), line, [Replicate()]),
        "buffer": counting(500, 2),
        "trainer": {"step": 7, "name": "run"},
    }


def save_rank(value: dict[str, Any], folder: str, name: str) -> None:
    Path(folder).mkdir(exist_ok=True)
    torch.save(value, Path(folder, name.format(dist.get_rank())))


def save_variants(line: DeviceMesh) -> None:
    from torch.distributed.checkpoint._extension import StreamTransformExtension
    from torch.distributed.checkpoint.filesystem import SerializationFormat

    class Unchanged(StreamTransformExtension):
        """It stands for an extension such as zstd, of which a reader sees only the name."""

        registry_name = staticmethod(lambda: "stream.zstd")
        from_descriptor = staticmethod(lambda version: Unchanged())

        def get_descriptor(self) -> str:
            return "stream.zstd/1"

        def transform_to(self, output: Any) -> Any:
            return output

        def transform_from(self, input: Any) -> Any:
            return input

    small = {"w.weight": distribute_tensor(counting(0, 4, 4), line, [Shard(1)]), "buffer": counting(500, 2), "step": 7}
    writer = dcp.FileSystemWriter
    dcp.save(small, storage_writer=writer("dcp-safetensors", serialization_format=SerializationFormat.SAFETENSORS))
    dcp.save(small, checkpoint_id="dcp-by-rank", use_collectives=False)
    dcp.save({"w.weight": counting(0, 4, 4)}, storage_writer=writer("dcp-zstd", _extensions=[Unchanged()]))
    hub = dcp.HuggingFaceStorageWriter("hub", save_distributed=True, enable_consolidation=True)
    dcp.save({"w.weight": small["w.weight"]}, storage_writer=hub)


def work(rank: int, store: str) -> None:
    dist.init_process_group("gloo", init_method=f"file://{store}", rank=rank, world_size=RANKS)
    mesh = init_device_mesh("cpu", (2, 2), mesh_dim_names=("dp", "tp"))
    line = init_device_mesh("cpu", (RANKS,))
    whole = state(mesh, line)
    dcp.save(whole, checkpoint_id="dcp")
    save_rank(whole, "ranks", "model_world_size_4_rank_{}.pt")
    place = sharded_tensor.ShardMetadata([rank, 0], [1, 4], f"rank:{rank}/cpu")
    row = sharded_tensor.Shard(counting(4 * rank, 1, 4), place)
    odd = {
        "w.weight": sharded_tensor.init_from_local_shards([row], 4, 4),
        "sum": DTensor.from_local(counting(0, 2), line, [Partial()]),
        "loss": rank / 2,
    }
    save_rank(odd, "ranks-odd", "rank{}.pt")
    if "use_collectives" in inspect.signature(dcp.save).parameters:
        save_variants(line)
    dist.destroy_process_group()


if __name__ == "__main__":
    os.environ["GLOO_SOCKET_IFNAME"] = "lo"
    folder = Path(__file__).resolve().parent / FOLDER
    shutil.rmtree(folder, ignore_errors=True)
    folder.mkdir()
    # A checkpoint records its own path, which is so kept short.
    os.chdir(folder)
    with tempfile.TemporaryDirectory() as scratch:
        torch.multiprocessing.start_processes(work, (f"{scratch}/store",), RANKS, start_method="fork")
