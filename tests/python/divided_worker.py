"""Makes the recordings of divided_runs.py in the folder that it is given. The ranks talk through gloo."""

import sys
from contextlib import nullcontext
from datetime import timedelta
from pathlib import Path

import torch
import torch.distributed as dist
from divided_model import BATCH, EXPERTS, ROUTES, TOKENS, VOCABULARY, Decoder, Listed, Peers, Stacked
from divided_runs import NARROW, RUNS, path_of
from parallel_runs import LEVELS
from parallel_worker import WrongKernel
from torch.distributed.device_mesh import init_device_mesh
from torch.distributed.fsdp import MixedPrecisionPolicy, fully_shard
from torch.nn import functional

from opdiff import record


def positions_by_rank(ranks, zigzag):
    if not zigzag:
        return torch.arange(TOKENS).view(ranks, -1)
    chunks = torch.arange(TOKENS).view(2 * ranks, -1)
    return torch.cat([chunks[:ranks], chunks[ranks:].flip(0)], dim=1)


def divide_sequence(model, run, variant):
    for layer in model.layers:
        layer.attn.exchange, layer.attn.held = run.exchange, positions_by_rank(run.peers, run.zigzag)
    if variant == "mask":
        model.layers[1].attn.held = positions_by_rank(run.peers, not run.zigzag)
    if variant == "unshared":
        model.layers[1].attn.exchange = None


def divide_experts(model, run, variant, rank):
    for layer in model.layers:
        numbers = torch.arange(EXPERTS).view(run.peers, -1)
        if variant == "misplaced" and layer is model.layers[1]:
            numbers = numbers.roll(1, 0)
        place = 0 if variant == "repeated" else rank % run.peers
        layer.mlp.experts.keep(numbers[place].tolist(), run.experts == "renumbered")
        layer.mlp.divided = True
    model.layers[1].mlp.restores_order = variant != "unsorted"
    if variant == "dropped":
        model.layers[0].mlp.capacity = BATCH * TOKENS * ROUTES // run.ranks - 2


def divide_weights(model, run, variant, rank):
    mesh = init_device_mesh("cpu", (run.groups, run.peers), mesh_dim_names=("copies", "shards"))
    mesh = mesh if run.groups > 1 else mesh["shards"]
    policy = MixedPrecisionPolicy(torch.bfloat16, torch.float32) if variant == "mixed" else MixedPrecisionPolicy()
    leaves = [model.embed, model.head] if run.fsdp == "leaves" else []
    for module in *model.layers, *leaves, model:
        fully_shard(module, mesh=mesh, mp_policy=policy)
    if variant == "stale" and rank == 1:
        model.layers[1].mlp.down.weight.detach().to_local().normal_(0, 0.1)
    if variant == "summed":
        model.layers[1].set_gradient_divide_factor(1.0)
        model.layers[1].set_force_sum_reduction_for_comms(True)


def make_model(run, variant, rank):
    torch.manual_seed(0)
    model = Decoder({None: None, "stacked": Stacked}.get(run.experts, Listed))
    model.to(torch.bfloat16 if variant in NARROW else torch.float32)
    if run.exchange:
        divide_sequence(model, run, variant)
    if run.experts and run.ranks > 1 and not run.fsdp:
        divide_experts(model, run, variant, rank)
    if run.fsdp:
        divide_weights(model, run, variant, rank)
    return model


def make_batch(run, variant, rank, step):
    tokens = torch.randint(VOCABULARY, (2, BATCH, TOKENS), generator=torch.Generator().manual_seed(step))
    if not run.exchange:
        return *(part.chunk(run.ranks)[rank].clone() for part in tokens), torch.arange(TOKENS)
    tokens = tokens.chunk(run.groups, dim=1)[rank // run.peers]
    own, other = (positions_by_rank(run.peers, zigzag)[rank % run.peers] for zigzag in (run.zigzag, not run.zigzag))
    positions = {"offset": torch.arange(len(own)), "positions": other}.get(variant, own)
    return tokens[0][:, own], tokens[1][:, other if variant == "labels" else own], positions


def average_gradients(model, ranks):
    """An expert's gradient has come from all ranks' losses already."""
    for name, weight in model.named_parameters():
        if ".experts." not in name:
            dist.all_reduce(weight.grad)
        weight.grad /= ranks


def train(path, level, run, variant, rank):
    model = make_model(run, variant, rank)
    optimizer = torch.optim.SGD(model.parameters(), lr=0.1)
    batches = [make_batch(run, variant, rank, step) for step in range(run.steps)]
    fault = nullcontext()
    if variant == "activation" and rank == 1:
        fault = WrongKernel(torch.ops.aten.silu.default, EXPERTS // run.peers if run.experts else 1, 1.1)
    with fault, record(model, path, operators=level == "operators", call_sites=False) as recording:
        for step, (tokens, labels, positions) in enumerate(batches):
            if step > 0:
                if run.ranks > 1 and not run.fsdp:
                    average_gradients(model, run.ranks)
                optimizer.step()
                optimizer.zero_grad()
                recording.step()
            functional.cross_entropy(model(tokens, positions).flatten(0, 1).float(), labels.flatten()).backward()


def work(rank, folder):
    for count in sorted({run.ranks for run in RUNS.values() if run.ranks > rank}):
        if count > 1:
            store = dist.FileStore(str(folder / f"store{count}"), count)
            dist.init_process_group("gloo", store=store, rank=rank, world_size=count, timeout=timedelta(minutes=8))
        for name, run in RUNS.items():
            if run.ranks != count:
                continue
            Peers.group = dist.new_subgroups(run.peers)[0] if count > 1 else None
            for variant in run.variants:
                for level in LEVELS:
                    train(path_of(folder, name, level, variant), level, run, variant, rank)
        if count > 1:
            dist.barrier()
            dist.destroy_process_group()


if __name__ == "__main__":
    ranks = max(run.ranks for run in RUNS.values())
    torch.multiprocessing.start_processes(work, (Path(sys.argv[1]),), ranks, start_method="fork")
