"""Writes dumps.tar.xz, the kernel dumps of a small network in MindSpore's graph mode. It needs the mindspore package.

MindSpore reads its dump settings once, so each run has a process of its own.
"""

import json
import os
import subprocess
import sys
import tarfile
import tempfile
from pathlib import Path

# None is in float16: the CPU backend computes that in float32, and then dumps those bytes as if they were float16.
RUNS = ("golden", "double", "wrong_axis", "wrong_weight", "wrong_scale", "wrong_activation", "no_residual")
RUNS_THAT_TRAIN = ("train", "train_double", "train_wrong_rate")


def run_network(run: str) -> None:
    import mindspore as ms
    import numpy as np
    from mindspore import nn, ops

    ms.set_context(mode=ms.GRAPH_MODE)
    ms.set_device("CPU")
    random = np.random.default_rng(0)
    dtype = ms.float64 if run.endswith("double") else ms.float32

    def dense(inputs: int, outputs: int, factor: float = 1) -> nn.Dense:
        weight = ms.Tensor(factor * random.normal(size=(outputs, inputs)) / inputs**0.5, dtype)
        return nn.Dense(inputs, outputs, weight, ms.Tensor(random.normal(size=outputs) / 4, dtype), dtype=dtype)

    class Net(nn.Cell):  # type: ignore[misc]
        def __init__(self) -> None:
            super().__init__()
            self.up = dense(8, 16)
            self.act = nn.Sigmoid() if run == "wrong_activation" else nn.Tanh()
            self.down = dense(16, 8, 1.25 if run == "wrong_weight" else 1)
            self.softmax = nn.Softmax(0 if run == "wrong_axis" else 1)
            self.scale = 1.5 if run == "wrong_scale" else 0.5
            self.has_residual = run != "no_residual"

        def construct(self, x: ms.Tensor) -> ms.Tensor:
            y = self.down(self.act(self.up(x)) * self.scale)
            if self.has_residual:
                y = y + x
            return self.softmax(ops.reshape(y, (8, 4)))

    net = Net()
    labels = []
    if run in RUNS_THAT_TRAIN:
        rate = 0.5 if run == "train_wrong_rate" else 0.1
        net = nn.TrainOneStepCell(nn.WithLossCell(net, nn.MSELoss()), nn.Momentum(net.trainable_params(), rate, 0.9))
        labels = [ms.Tensor(random.random(size=(8, 4)), dtype)]
    for _ in range(2):
        net(ms.Tensor(random.normal(size=(4, 8)), dtype), *labels).asnumpy()


def dump(run: str, folder: Path) -> None:
    common = {"op_debug_mode": 0, "dump_mode": 0, "path": str(folder / run), "net_name": "Net", "iteration": "all"}
    common |= {"saved_data": "tensor", "input_output": 0, "kernels": [], "support_device": list(range(8))}
    settings = folder / "settings.json"
    settings.write_text(
        json.dumps({"common_dump_settings": common, "e2e_dump_settings": {"enable": True, "trans_flag": True}})
    )
    environment = os.environ | {"MINDSPORE_DUMP_CONFIG": str(settings)}
    subprocess.run([sys.executable, Path(__file__).resolve(), run], env=environment, cwd=folder, check=True)


def without_machine(member: tarfile.TarInfo) -> tarfile.TarInfo | None:
    """The graphs and the copy of the settings hold this machine's paths, and opdiff reads neither."""
    if Path(member.name).name in ("graphs", ".dump_metadata"):
        return None
    member.uid = member.gid = member.mtime = 0
    member.uname = member.gname = ""
    member.mode = 0o755 if member.isdir() else 0o644
    return member


def main() -> None:
    with tempfile.TemporaryDirectory() as scratch, tarfile.open(Path(__file__).parent / "dumps.tar.xz", "w:xz") as tar:
        for run in RUNS + RUNS_THAT_TRAIN:
            dump(run, Path(scratch))
            tar.add(Path(scratch) / run, run, filter=without_machine)


if __name__ == "__main__":
    run_network(sys.argv[1]) if len(sys.argv) > 1 else main()
