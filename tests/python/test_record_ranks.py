"""Two gloo processes that record into one folder."""

import multiprocessing
from datetime import timedelta
from pathlib import Path

import torch
import torch.distributed as dist
from recordings import Net, records, stored, train
from torch.distributed.device_mesh import init_device_mesh
from torch.distributed.tensor import Shard, distribute_tensor

import opdiff


def communicate(rank):
    def own():
        return torch.full((2,), rank + 1.0)

    other = 1 - rank
    dist.all_reduce(own(), op=dist.ReduceOp.MAX)
    dist.all_reduce(own(), async_op=True).wait()
    dist.all_gather([torch.empty(2), torch.empty(2)], own())
    dist.broadcast(own(), 1)
    dist.send(own(), 1) if rank == 0 else dist.recv(torch.empty(2))
    batch = [dist.P2POp(dist.isend, own(), other), dist.P2POp(dist.irecv, torch.zeros(2), other)]
    for work in dist.batch_isend_irecv(batch):
        work.wait()


def work(rank):
    torch.set_num_threads(1)
    address = Path("meeting").absolute().as_uri()
    dist.init_process_group("gloo", init_method=address, rank=rank, world_size=2, timeout=timedelta(seconds=60))
    alone = dist.new_group([1])
    sharded = distribute_tensor(torch.arange(4.0), init_device_mesh("cpu", (2,)), [Shard(0)])
    model = torch.nn.parallel.DistributedDataParallel(Net())
    for root in "first", "second", "second":
        with opdiff.record(model, root, overwrite=True) as recording:
            communicate(rank)
            if rank == 1:
                dist.all_reduce(torch.ones(1), group=alone)
            sharded.exp()
            recording.step()
            train(model)
    dist.barrier()


def test_ranks_record_their_exchanges(monkeypatch):
    monkeypatch.setenv("GLOO_SOCKET_IFNAME", "lo")
    processes = [multiprocessing.get_context("fork").Process(target=work, args=[rank], daemon=True) for rank in (0, 1)]
    for process in processes:
        process.start()
    for process in processes:
        process.join(120)
    assert [process.exitcode for process in processes] == [0, 0]

    found = {
        name.removeprefix("Distributed.").removesuffix(".forward"): r for name, r in records("first", 0, 1).items()
    }

    def numbers(name, role, slot):
        value = found[name][role][slot]
        return stored("first", value.get("tensor", value), rank=1).tolist()

    assert found["all_reduce.0"]["input"]["op"]["value"] == "RedOpType.MAX"
    assert (numbers("all_reduce.1", "input", "0"), numbers("all_reduce.1", "output", "0")) == ([2, 2], [3, 3])
    assert [found[f"all_reduce.{n}"]["input"]["group"]["group_ranks"] for n in (1, 2)] == [[0, 1], [1]]
    assert found["all_gather.0"]["input"]["0"] is None and numbers("all_gather.0", "output", "0.0") == [1, 1]
    assert found["broadcast.0"]["input"]["src"]["value"] == 1
    assert found["recv.0"]["input"]["src"]["value"] == 0 and numbers("recv.0", "output", "0") == [1, 1]
    assert records("first")["Distributed.send.0.forward"]["input"]["dst"]["value"] == 1
    received = found["batch_isend_irecv.0"]["output"]["0.1"]
    assert (received["op"], received["peer"], numbers("batch_isend_irecv.0", "output", "0.1")) == ("irecv", 0, [1, 1])
    assert numbers("Tensor.exp.0", "input", "0") == [2, 3]
    assert "Module.layers.1.up.Linear.parameters_grad.0" in records("first", 1, 1)
    assert opdiff.compare("first", "second").verdict == "identical"
