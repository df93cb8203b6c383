"""Makes the recordings of parallel_runs.py in the folder that it is given. The ranks talk through gloo.

bfloat16    Healthy, in that type.
activation  On rank 1, the SiLU of layers.1 gives 1.1 times too much. In a pipeline it is on rank 0.
gradient    On rank 1 and in step 0, the gradient through the SiLU of layers.1 is 1.5 times too large.
unreduced   No rank sums the partial results of layers.1.mlp.down.
swapped     Each rank has the next one's shard of layers.1.mlp.down.
"""

import sys
from contextlib import nullcontext
from datetime import timedelta
from pathlib import Path

import torch
import torch._dynamo  # A dispatch mode imports it, which takes long: once is enough.
import torch.distributed as dist
from parallel_model import BATCH, TOKENS, VOCABULARY, WIDTH, Decoder, Linear
from parallel_runs import LAYOUTS, LEVELS, TRAINED, VARIANTS, Recordings
from torch.nn import functional
from torch.utils._python_dispatch import TorchDispatchMode

from opdiff import record


class WrongKernel(TorchDispatchMode):
    """It lies below the recorder, so the recording shows a healthy call with a wrong result."""

    def __init__(self, kernel, call, factor):
        super().__init__()
        self.kernel, self.calls_left, self.factor = kernel, call + 1, factor

    def __torch_dispatch__(self, function, types, args=(), kwargs=None):
        result = function(*args, **(kwargs or {}))
        if function is not self.kernel:
            return result
        self.calls_left -= 1
        return result * self.factor if self.calls_left == 0 else result


class Rank:
    def __init__(self, layout, rank):
        self.layout, self.rank = layout, rank
        self.shard = rank % layout.tensor
        self.stage = rank // layout.tensor % layout.pipeline
        self.replica = rank // (layout.tensor * layout.pipeline)
        grid = torch.arange(layout.ranks).view(layout.data, layout.pipeline, layout.tensor)
        self.shards, self.replicas = self._group(grid, 2), self._group(grid, 0)

    @staticmethod
    def _group(grid, axis):
        if grid.shape[axis] == 1:
            return None
        return dist.new_subgroups_by_enumeration(grid.movedim(axis, -1).flatten(0, 1).tolist())[0]

    def model(self, variant):
        torch.manual_seed(0)
        model = Decoder()
        model.keep_stage(self.stage, self.layout.pipeline)
        odd = model.layers[1].mlp.down
        for module in model.modules():
            if isinstance(module, Linear) and self.shards is not None:
                shift = variant == "swapped" and module is odd
                module.cut(self.shards, (self.shard + shift) % self.layout.tensor, self.layout.tensor)
        if variant == "unreduced":
            odd.group = None
        return model.to(torch.bfloat16 if variant == "bfloat16" else torch.float32)

    def fault(self, variant, model):
        if variant == "activation" and self.rank == (0 if self.layout.pipeline > 1 else 1):
            return WrongKernel(torch.ops.aten.silu.default, 1, 1.1)
        if variant == "gradient" and self.rank == 1:
            return WrongKernel(torch.ops.aten.silu_backward.default, len(model.layers) - 2, 1.5)
        return nullcontext()

    def batch(self, step):
        tokens = torch.randint(VOCABULARY, (2, BATCH, TOKENS), generator=torch.Generator().manual_seed(step))
        return [part.chunk(self.layout.data)[self.replica].clone() for part in tokens]

    def train(self, model, x, labels, dtype):
        """One forward and one backward pass."""
        stride, first, last = self.layout.tensor, self.stage == 0, self.stage == self.layout.pipeline - 1
        if not first:
            x = torch.zeros(*labels.shape, WIDTH, dtype=dtype)
            dist.recv(x, self.rank - stride)
            x.requires_grad_()
        y = model(x)
        if last:
            functional.cross_entropy(y.flatten(0, 1), labels.flatten()).backward()
        else:
            dist.send(y.detach(), self.rank + stride)
            gradient = torch.zeros(y.shape, dtype=dtype)
            dist.irecv(gradient, src=self.rank + stride).wait()
            y.backward(gradient)
        if not first:
            dist.isend(x.grad, dst=self.rank - stride).wait()

    def run(self, path, level, variant, steps):
        model = self.model(variant)
        dtype = next(model.parameters()).dtype
        called = model
        if self.replicas is not None:
            called = torch.nn.parallel.DistributedDataParallel(model, process_group=self.replicas)
        batches = [self.batch(step) for step in range(steps)]
        with self.fault(variant, model), record(model, path, operators=level == "operators", call_sites=False) as run:
            for step, (tokens, labels) in enumerate(batches):
                if step > 0:
                    update(model)
                    run.step()
                self.train(called, tokens, labels, dtype)


@torch.no_grad()
def update(model):
    for weight in model.parameters():
        weight.add_(weight.grad, alpha=-0.1)
        weight.grad = None


def work(rank, folder):
    for count in sorted({layout.ranks for layout in LAYOUTS.values() if layout.ranks > rank}):
        if count > 1:
            store = dist.FileStore(str(folder / f"store{count}"), count)
            dist.init_process_group("gloo", store=store, rank=rank, world_size=count, timeout=timedelta(minutes=8))
        for name, layout in LAYOUTS.items():
            if layout.ranks != count:
                continue
            worker = Rank(layout, rank)
            for level in LEVELS:
                for variant in None, *VARIANTS[name]:
                    worker.run(Recordings(folder).path(name, level, variant), level, variant, 1 + (name in TRAINED))
        if count > 1:
            dist.barrier()
            dist.destroy_process_group()


def main():
    count = max(layout.ranks for layout in LAYOUTS.values())
    # Forked, they share one import of PyTorch. When one fails, the others are ended.
    torch.multiprocessing.start_processes(work, (Path(sys.argv[1]),), count, start_method="fork")


if __name__ == "__main__":
    main()
