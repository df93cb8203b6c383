"""Dumps two ranks that swap tensors through batch_isend_irecv, then broadcast and reduce.

    python dump_ranks.py FOLDER

Writes FOLDER/{golden,target}. The target's rank 1 multiplies by 10 instead of 2.
"""

import json
import multiprocessing
import os
import sys
import tempfile
from pathlib import Path

import torch
from torch import distributed

# msprobe wraps this function, which recent versions of PyTorch lack. The model never calls it.
if not hasattr(torch.jit, "script"):
    torch.jit.script = lambda function: function

from msprobe.pytorch import PrecisionDebugger


def dump(folder: Path, rank: int, scratch: Path) -> None:
    torch.set_num_threads(1)
    os.environ["GLOO_SOCKET_IFNAME"] = "lo"
    distributed.init_process_group("gloo", init_method=(scratch / "store").as_uri(), rank=rank, world_size=2)
    x, received, shared = torch.arange(4.0) + rank, torch.zeros(4), torch.ones(2)
    factor = 10 if folder.name == "target" and rank == 1 else 2
    config = scratch / f"config{rank}.json"
    settings = {"task": "statistics", "dump_path": str(folder), "level": "L1", "risk_level": "ALL", "statistics": {}}
    config.write_text(json.dumps(settings))
    debugger = PrecisionDebugger(config_path=str(config))
    debugger.start()
    sent = torch.mul(x, factor)
    peer = 1 - rank
    swap = [distributed.P2POp(distributed.isend, sent, peer), distributed.P2POp(distributed.irecv, received, peer)]
    for work in distributed.batch_isend_irecv(swap):
        work.wait()
    torch.neg(received)
    distributed.broadcast(shared, src=0)
    distributed.all_reduce(sent)
    debugger.stop()
    debugger.step()


def main() -> None:
    for side in ("golden", "target"):
        with tempfile.TemporaryDirectory() as scratch:
            jobs = [(Path(sys.argv[1], side), rank, Path(scratch)) for rank in range(2)]
            processes = [multiprocessing.get_context("fork").Process(target=dump, args=job) for job in jobs]
            for process in processes:
                process.start()
            for process in processes:
                process.join()
            if any(process.exitcode for process in processes):
                sys.exit(f"dumping the {side} failed")


if __name__ == "__main__":
    main()
