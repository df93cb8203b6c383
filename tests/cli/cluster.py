"""Runs small networks on several ranks in NumPy, and records their communications as msprobe does.

    write_runs(tensor_parallel, faults={(1, "layers.0.act"): times(2)})

A fault is one of networks.py. Its key is (rank, key) for one rank. That of a communication is such as "all_reduce.1".
"""

from collections import Counter

import numpy as np
from dumps import Op, Record, call, edited, module, noise, write_dump
from networks import WIDTH, Net, float32, wide


def group_of(ranks):
    return Record(type="torch.ProcessGroup", group_ranks=list(ranks))


class Cluster:
    """`nets` are by rank. With `recorded` false, communications leave no record, as in a dump of modules."""

    def __init__(self, count, cast=float32, faults=None, recorded=True):
        def own(rank):
            keys = {key: key if isinstance(key, tuple) else (rank, key) for key in faults or {}}
            return {name: faults[key] for key, (where, name) in keys.items() if where == rank}

        self.nets = [Net(cast, own(rank)) for rank in range(count)]
        self.recorded, self._calls = recorded, Counter()

    def communicate(self, rank, api, inputs, result, **kwargs):
        """`result` is what the call leaves in its first argument."""
        net, number = self.nets[rank], self._calls[rank, api]
        self._calls[rank, api] += 1
        result = net.value(f"{api}.{number}", result)
        if self.recorded:
            net.ops.append(call(f"Distributed.{api}", inputs, [result, *inputs[1:]], number=number, kwargs=kwargs))
        return result

    def all_reduce(self, parts):
        """`parts` and the result are by rank."""
        total = sum(map(wide, parts.values()))
        group = {} if len(parts) == len(self.nets) else {"group": group_of(parts)}
        return {rank: self.communicate(rank, "all_reduce", [part], total, **group) for rank, part in parts.items()}

    def send(self, x, source, destination, way="send"):
        if way == "batch":
            return self._batch(x, source, destination)
        self.communicate(source, way, [x, destination], wide(x))
        return self.communicate(destination, way.replace("send", "recv"), [None], wide(x), src=source)

    def _batch(self, x, source, destination):
        for rank, api, peer in (source, "isend", destination), (destination, "irecv", source):
            number = self._calls[rank, "batch"]
            self._calls[rank, "batch"] += 1
            before = x if api == "isend" else noise(16, WIDTH, seed=99)
            inputs, outputs = ([[{"class_type": "P2POp", "tensor": t, "op": api, "peer": peer}]] for t in (before, x))
            self.nets[rank].ops.append(call("Distributed.batch_isend_irecv", inputs, outputs, number=number))
        return x

    def block(self, rank, layer, x, seed):
        net = self.nets[rank]
        return net.module(f"layers.{layer}.act", "Tanh", np.tanh, net.linear(f"layers.{layer}.fc", x, seed))


def tensor_parallel(cluster, groups=None, depth=3, inside=False):
    """Each group has its own data. With `inside`, the sum is made within the last module of a layer."""
    for number, group in enumerate(groups or [range(len(cluster.nets))]):
        x = {rank: cluster.nets[rank].value("input", noise(16, WIDTH, seed=number)) for rank in group}
        for layer in range(depth):
            parts = {rank: cluster.block(rank, layer, x[rank], 100 * layer + i + 1) for i, rank in enumerate(group)}
            x = cluster.all_reduce({rank: cluster.nets[rank].cast(wide(part)) for rank, part in parts.items()})
            for rank in group if inside else ():
                cluster.nets[rank].ops.append(module(f"layers.{layer}.sum.Linear", [parts[rank]], [x[rank]]))
        for rank in group:
            cluster.nets[rank].linear("head", x[rank], seed=7)


def pipeline(cluster, way="send", depth=8, upwards=False):
    """The data goes down to rank 0, or `upwards` from it. Each stage has a layer fewer, and numbers its own from 0."""
    ranks = sorted(range(len(cluster.nets)), reverse=not upwards)
    x = cluster.nets[ranks[0]].value("input", noise(16, WIDTH))
    for stage, rank in enumerate(ranks):
        for layer in range(depth - stage):
            x = cluster.block(rank, layer, x, 100 * rank + layer + 1)
        if rank != ranks[-1]:
            x = cluster.send(x, rank, ranks[stage + 1], way)


def data_parallel(cluster):
    """Two steps. The gradients are averaged without a record, and the first step records each rank's own."""
    weight = noise(WIDTH, WIDTH, seed=1) / WIDTH**0.5
    steps = []
    for step in range(2):
        gradients = []
        for rank, net in enumerate(cluster.nets):
            net.ops = []
            x, own = net.cast(noise(16, WIDTH, seed=10 * step + rank + 2)), net.value(f"weight.{step}", weight)
            y = net.cast(wide(x) @ wide(own).T)
            net.ops.append(module("fc.Linear", [x], [y], parameters={"weight": own}))
            z = net.value(f"act.{step}", np.tanh(wide(y)))
            net.ops.append(module("act.Tanh", [y], [z]))
            gradients.append(wide(z).T @ wide(x) / 16)
        mean = np.mean(gradients, axis=0)
        for net in cluster.nets:
            net.ops.append(
                Op("Module.fc.Linear.parameters_grad", outputs={"weight": [net.value(f"mean.{step}", mean)]})
            )
        weight = weight - 0.3 * mean
        steps.append([net.ops for net in cluster.nets])
    return steps


def unwrap_transfers(folder):
    """The members of a P2POp are plain JSON, but for its tensor."""
    with edited(folder / "dump.json") as dump:
        for entry in (entry for name, entry in dump["data"].items() if "batch_isend_irecv" in name):
            for transfer in entry["input_args"][0] + entry["output"][0]:
                transfer.update({key: transfer[key]["value"] for key in ("class_type", "op", "peer")})


def write_runs(program, count=4, cast=float32, faults=None, task="tensor", recorded=True, **options):
    """Writes the dumps "target" and "golden"."""
    for root, settings in ("target", (cast, faults)), ("golden", (float32, None)):
        cluster = Cluster(count, *settings, recorded)
        for step, ranks in enumerate(program(cluster, **options) or [[net.ops for net in cluster.nets]]):
            for rank, ops in enumerate(ranks):
                folder = write_dump(root, ops, task, step=step, rank=rank)
                if options.get("way") == "batch":
                    unwrap_transfers(folder)
