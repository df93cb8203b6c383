"""Two gloo processes that record into one folder."""

import multiprocessing
import os
from datetime import timedelta
from pathlib import Path

import pytest
import torch
import torch.distributed as dist
from recordings import Net, records, stored, train
from torch import nn
from torch.distributed import _coalescing_manager
from torch.distributed.device_mesh import init_device_mesh
from torch.distributed.fsdp import fully_shard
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


def on_two_ranks(job):
    def run(rank):
        os.environ["GLOO_SOCKET_IFNAME"] = "lo"
        torch.set_num_threads(1)
        address = Path("meeting").absolute().as_uri()
        dist.init_process_group("gloo", init_method=address, rank=rank, world_size=2, timeout=timedelta(seconds=60))
        job(rank)
        dist.barrier()

    processes = [multiprocessing.get_context("fork").Process(target=run, args=[rank], daemon=True) for rank in (0, 1)]
    for process in processes:
        process.start()
    for process in processes:
        process.join(120)
    assert [process.exitcode for process in processes] == [0, 0]


def test_ranks_record_their_exchanges():
    on_two_ranks(work)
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


@pytest.mark.parametrize(("async_ops", "async_op"), [(False, False), (True, True), (True, False), (False, True)])
@pytest.mark.filterwarnings("ignore:.*deprecated")
def test_coalesced_collectives_are_recorded_when_they_have_finished(async_ops, async_op):
    calls = {
        "all_reduce": (lambda x: [x], [3, 3]),
        "all_gather_into_tensor": (lambda x: [torch.zeros(4), x], [1, 1, 2, 2]),
        "reduce_scatter_tensor": (lambda x: [torch.zeros(1), x], [3]),
    }

    def job(rank):
        with opdiff.record(nn.Identity(), "run"):
            for name, (arguments, _) in calls.items():
                buckets = [arguments(torch.full((2,), scale * (rank + 1.0))) for scale in (1, 10)]
                with _coalescing_manager(async_ops=async_ops) as manager:
                    for bucket in buckets:
                        getattr(dist, name)(*bucket, async_op=async_op)
                    dist.broadcast(at_once := torch.full((1,), rank + 5.0), 0)
                    at_once.zero_()
                manager.wait()
                for bucket in buckets:
                    bucket[0].numpy().fill(-1)

    on_two_ranks(job)
    for rank in 0, 1:
        found = records("run", 0, rank)
        results = {name: stored("run", r["output"]["0"], rank=rank).tolist() for name, r in found.items()}
        for number, (name, (_, expected)) in enumerate(calls.items()):
            assert results[f"Distributed.{name}.0.forward"] == expected
            assert results[f"Distributed.{name}.1.forward"] == [10 * element for element in expected]
            assert results[f"Distributed.broadcast.{number}.forward"] == [5]
    assert opdiff.compare("run", "run").verdict == "identical"


def test_a_collective_that_is_still_queued_has_no_numbers():
    def job(_):
        x = torch.ones(2)
        with opdiff.record(nn.Identity(), "run") as recording, _coalescing_manager():
            dist.all_reduce(x)
            recording.step()
        assert x.tolist() == [2, 2]

    on_two_ranks(job)
    assert "Max" not in records("run")["Distributed.all_reduce.0.forward"]["output"]["0"]
    assert opdiff.compare("run", "run").verdict == "incomplete"


def test_a_sharded_model_still_runs_after_compare_models():
    def job(_):
        model = nn.Sequential(nn.Embedding(4, 8, max_norm=0.5), nn.Linear(8, 8))
        before = model[0].weight.detach().clone()
        for module in model[1], model:
            fully_shard(module, mesh=init_device_mesh("cpu", (2,)))
        opdiff.compare_models(model, model, torch.arange(4), operators=False)
        assert torch.equal(model[0].weight.full_tensor(), before)
        assert model(torch.arange(4)).shape == (4, 8)

    on_two_ranks(job)
