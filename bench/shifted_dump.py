"""Statistics of calls alone, so that no module tree helps to align them.

The target has an extra call in every 50, which shifts all later counters.
"""

from collections import Counter
from pathlib import Path
from random import Random

from bench.dump_writer import FAULT_AT, FAULT_GAIN

_KINDS = ("Functional.linear", "Functional.gelu", "Tensor.__mul__", "Functional.linear", "Tensor.__add__")


def write_shifted(folder: Path, calls: int) -> str:
    """Writes the target and the golden, and returns the name of the faulty operator."""
    _write(folder / "golden", calls, is_target=False)
    return _write(folder / "target", calls, is_target=True)


def _record(size: float) -> str:
    return (
        f'{{"type":"torch.Tensor","dtype":"torch.bfloat16","shape":[64,64],'
        f'"Max":{4 * size:.5g},"Min":{-4 * size:.5g},"Mean":0.0,"Norm":{64 * size:.5g}}}'
    )


def _write(root: Path, count: int, is_target: bool) -> str:
    sizes, calls, planted, size = Random(1), Counter[str](), "", 1.0
    folder = root / "step0" / "rank0"
    folder.mkdir(parents=True)
    with (folder / "dump.json").open("w") as file:
        file.write('{"task": "statistics", "level": "L1", "data": {')
        for index in range(count):
            incoming, size = size, sizes.uniform(0.1, 10)
            faulty = is_target and index == int(FAULT_AT * count)
            steps = [("Tensor.__mul__", incoming)] if is_target and index % 50 == 7 else []
            for kind, outgoing in [*steps, (_KINDS[index % len(_KINDS)], size * (FAULT_GAIN if faulty else 1))]:
                name = f"{kind}.{calls[kind]}.forward"
                comma = "," if calls else ""
                calls[kind] += 1
                file.write(f'{comma}\n"{name}":{{"input_args":[{_record(incoming)}],"output":[{_record(outgoing)}]}}')
            planted = name if faulty else planted
        file.write("}}")
    return planted
