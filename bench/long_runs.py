"""Times the alignment of long runs whose records differ.

    python3 -m bench.long_runs [OPDIFF]

Each pair is a statistics dump of calls alone, so no module tree helps. The target has an extra call in every 50, which
shifts all later counters, and one planted fault.
"""

import json
import random
import resource
import subprocess
import sys
import tempfile
import time
from collections import Counter
from pathlib import Path

KINDS = ("Functional.linear", "Functional.gelu", "Tensor.__mul__", "Functional.linear", "Tensor.__add__")


def record(size: float) -> str:
    return (
        f'{{"type":"torch.Tensor","dtype":"torch.bfloat16","shape":[64,64],'
        f'"Max":{4 * size:.5g},"Min":{-4 * size:.5g},"Mean":0.0,"Norm":{64 * size:.5g}}}'
    )


def write(path: Path, count: int, is_target: bool) -> str:
    """Returns the name of the operator where the target has its fault."""
    sizes, calls, planted, size = random.Random(1), Counter[str](), "", 1.0
    with path.open("w") as file:
        file.write('{"task":"statistics","level":"L1","data":{')
        for index in range(count):
            incoming, size = size, sizes.uniform(0.1, 10)
            faulty = is_target and index == count * 7 // 10
            steps = [("Tensor.__mul__", incoming)] if is_target and index % 50 == 7 else []
            for kind, outgoing in [*steps, (KINDS[index % len(KINDS)], size * (3 if faulty else 1))]:
                name = f"{kind}.{calls[kind]}.forward"
                comma = "," if calls else ""
                calls[kind] += 1
                file.write(f'{comma}"{name}":{{"input_args":[{record(incoming)}],"output":[{record(outgoing)}]}}')
            planted = name if faulty else planted
        file.write("}}")
    return planted


def main() -> int:
    opdiff = sys.argv[1] if len(sys.argv) > 1 else "build/release/opdiff"
    for count in (100_000, 1_000_000):
        with tempfile.TemporaryDirectory() as folder:
            target, golden, out = (Path(folder, name) for name in ("target.json", "golden.json", "out"))
            planted = write(target, count, True)
            write(golden, count, False)
            start = time.perf_counter()
            subprocess.run([opdiff, target, golden, "-o", out], stdout=subprocess.DEVNULL, check=False)
            seconds = time.perf_counter() - start
            found = [finding["op"] for finding in json.loads((out / "summary.json").read_text())["findings"]]
        megabytes = resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss / 1024
        print(f"{count:9,} operators  {seconds:6.2f} s  {megabytes:6.0f} MB  found {found}, planted {planted}")
        if found != [planted]:
            return 1
    return 0


if __name__ == "__main__":
    sys.exit(main())
