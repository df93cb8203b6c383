"""A dump of statistics alone: micro-batches through a 32-layer decoder, forward and then backward."""

import itertools
import math
from collections import Counter
from collections.abc import Iterator, Sequence
from random import Random
from typing import Any, NamedTuple

from bench.decoder_layer import Tensor, layer_calls
from bench.dump_writer import FAULT_AT, FAULT_GAIN, DumpWriter, Record, tensor_record

_LAYERS = 32


class _Entry(NamedTuple):
    name: str
    template: Record
    parent: str | None = None
    site: int | None = None


def write_stats(sides: Sequence[DumpWriter], operators: int, random: Random) -> str:
    """Writes the target and the golden, and returns the name of the faulty operator."""
    planted = ""
    for i, entry in enumerate(itertools.islice(_entries(), operators)):
        forward = entry.site is not None
        target: Record = {}
        golden: Record = {}
        for key, node in entry.template.items():
            gain = 1.0
            if key == "output" and not planted and i >= int(FAULT_AT * operators):
                planted, gain = entry.name, FAULT_GAIN
            target[key], golden[key] = _fill(node, random, forward, gain)
        for side, record in zip(sides, (target, golden), strict=True):
            side.add(entry.name, {**record, "is_recompute": False} if forward else record, entry.parent, entry.site)
    return planted


def _entries() -> Iterator[_Entry]:
    calls = layer_calls()
    counts: Counter[str] = Counter()
    for batch in itertools.count():
        backward = []
        for layer, (site, call) in itertools.product(range(_LAYERS), enumerate(calls)):
            name = call.name.format(layer)
            number = counts[name]
            counts[name] += 1
            # In these patterns, "{}" stands for the direction.
            pattern = f"{name}.{number}.{{}}" if call.parameters is None else f"{name}.{{}}.{number}"
            block = f"Module.model.layers.{layer}.DecoderLayer.{{}}.{batch}"
            parent = None if pattern == block else block

            template: Record = {"input_args": call.args, "input_kwargs": call.kwargs, "output": call.outputs}
            if call.parameters:
                template["parameters"] = call.parameters
                grads: Record = {key: [value] for key, value in call.parameters.items()}
                backward.append(_Entry(f"{name}.parameters_grad.{number}", grads))
            if floats := [arg for arg in call.args if isinstance(arg, Tensor) and "float" in arg.dtype]:
                grads = {"input": [output for output in call.outputs if output], "output": floats}
                backward.append(_Entry(pattern.format("backward"), grads, parent and parent.format("backward")))
            yield _Entry(pattern.format("forward"), template, parent and parent.format("forward"), site)
        yield from reversed(backward)


def _fill(node: Any, random: Random, grad: bool, gain: float) -> tuple[Any, Any]:
    """Turns a node of a template into the target's record and the golden's."""
    match node:
        case None:
            return None, None
        case list():
            pairs = [_fill(item, random, grad, gain) for item in node]
            return [pair[0] for pair in pairs], [pair[1] for pair in pairs]
        case dict():
            targets, goldens = _fill(list(node.values()), random, grad, gain)
            return dict(zip(node, targets, strict=True)), dict(zip(node, goldens, strict=True))
        case Tensor(dtype="bool"):
            same = tensor_record("bool", node.shape, (True, False, None, None), False)
        case Tensor(dtype="int64"):
            same = tensor_record("int64", node.shape, (2047, 0, 1023.5, 75646.7), False)
        case Tensor(shape, dtype):
            deviation = 10 ** random.uniform(-3, 0.5)
            units = (random.uniform(3, 6), -random.uniform(3, 6), random.gauss(0, 0.01), math.sqrt(math.prod(shape)))
            golden = [deviation * value for value in units]
            target = [value * gain * (1 + random.choice((-1, 1)) * random.uniform(1e-4, 3e-4)) for value in golden]
            return tensor_record(dtype, shape, target, grad), tensor_record(dtype, shape, golden, grad)
        case _:
            same = {"type": "torch.dtype" if str(node).startswith("torch.") else type(node).__name__, "value": node}
    return same, same
