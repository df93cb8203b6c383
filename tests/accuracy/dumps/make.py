"""Writes cases.json and files.tar.xz beside this file. Usage: python make.py EMPTY_FOLDER

The files of other tools, under recorded/, cannot be made here. They are kept from the archive, unless the
folder has them.
"""

import os
import sys
import tarfile
from pathlib import Path

import numpy as np

OUT = Path(__file__).resolve().parent
CHECKOUT = OUT.parents[2]
sys.path[:0] = [str(CHECKOUT), str(CHECKOUT / "tests/cli"), str(CHECKOUT / "tests/accuracy")]
import ascend_kinds as ascend  # noqa: E402
import judge_kinds as judge  # noqa: E402
import kinds as k  # noqa: E402
import npu_kinds as npu  # noqa: E402

os.chdir(sys.argv[1])
if not Path("recorded").exists():
    with tarfile.open(OUT / "files.tar.xz") as tar:
        tar.extractall(members=[m for m in tar if m.name.startswith("recorded/")], filter="data")

ascend.nz("ascend/nz-column", (8, 1), "score", "MatMulV2", np.s_[1:])
ascend.nz("ascend/nz-column-batched", (4, 8, 1), "score", "BatchMatMulV2", np.s_[:, 1:])
ascend.nz("ascend/nz-column-17-control", (17, 1), "score", "MatMulV2", np.s_[1:])
ascend.nz("ascend/nz-row-control", (1, 8), "score", "MatMulV2", np.s_[:, 1:])
ascend.fractal_z("ascend/fz-matrix/healthy", 32, 32, "w")
ascend.fractal_z("ascend/fz-matrix/transposed", 32, 32, "w", transposed=True)
ascend.fractal_z("ascend/fz-matrix/oblong", 32, 48, "w")
ascend.aclnn("ascend/aclnn", ["Add", "Mul", "Add", "Add"], (4, 32), wrong=0, factor=5, device=1)
ascend.chain(
    "ascend/clock",
    "",
    86400123456,
    ["Relu", "Tanh"],
    (4, 32),
    0,
    "A board whose clock was never set writes timestamps of fewer than 16 digits",
)
ascend.chain(
    "ascend/torchair-tree",
    "worldsize1_global_rank0/20260101120000/0/graph_1_0/1/0",
    ascend.T0,
    ["Relu", "Tanh"],
    (4, 32),
    1,
    "TorchAir puts a level for the rank above the time",
)
ascend.gears("ascend/gears/healthy", [2, 4], 0, 32, "Relu")
ascend.gears("ascend/gears/fault", [2, 4], 0, 32, "Relu", fault=True)
ascend.gears("ascend/gears/control", [2, 4], 0, 32, "Relu", dumped=False)
ascend.skipped_output("ascend/skipped-output/same-size", "norm", [(4, 32)] * 3, 1)
ascend.skipped_output("ascend/skipped-output/other-size", "norm", [(4, 32), (4, 1), (4, 32)], 1)
ascend.skipped_output("ascend/skipped-output/fault", "norm", [(4, 32), (4, 1), (4, 32)], 1, wrong=2)
ascend.in_place("ascend/in-place/healthy", "update", "ScatterNdUpdate", (4, 32))
ascend.in_place("ascend/in-place/control", "scale", "Muls", (4, 32), shared=False)
ascend.data_files("ascend/data-files", (4, 32), 2)
ascend.dead_branch("ascend/dead-branch/fault", (8, 64), 1e-12, 1.25, "resize", "ResizeBilinearV2")
ascend.dead_branch("ascend/dead-branch/healthy", (8, 64), 1e-12, 1, "resize", "ResizeBilinearV2")
ascend.dead_branch("ascend/dead-branch/control", (8, 64), 0.1, 1.25, "resize", "ResizeBilinearV2")

for label, drift in ("", 1), ("-after-fault", 1.3):
    npu.attention(f"npu/attention/sink{label}", (1, 2, 8, 16), [1, 2], drift)
    npu.attention(f"npu/attention/control{label}", (1, 2, 8, 16), None, drift)
    for mode in "rotate", "quarter", "interleave":
        npu.rotary(f"npu/rotary/{mode}{label}", (1, 8, 2, 16), mode, drift)
npu.gelu("npu/gelu", (64, 64))
npu.grouped_rows("npu/gmm/default-type", 64, 8, 8, [2, 2, 2, 2], None, 8)
npu.grouped_rows("npu/gmm/default-type-fault", 64, 8, 8, [2, 2, 2, 2], None, 6)
npu.grouped_rows("npu/gmm/type0-control", 64, 8, 8, [2, 2, 2, 2], 0, 8)
npu.grouped_rows("npu/gmm/type2", 64, 8, 8, [2, 2, 2, 2], 2, 8)
npu.grouped_rows("npu/gmm/type2-fault", 64, 8, 8, [2, 2, 2, 2], 2, 7)
npu.grouped_summed("npu/gmm/add", 16, 8, [4, 4, 4, 4], 16, add=True)
npu.grouped_summed("npu/gmm/k-axis", 8, 8, [0] * 14 + [2, 2], 14, add=False)
npu.grouped_routing("npu/gmm/finalize-routing", 64, 8, 8, [2, 2, 2, 2], 8)
npu.device_tensors("torch/xla", "xla:0", {"fc.weight": (4, 6), "fc.bias": (4,)}, "fc.weight")

judge.zero_kernel("judge/A/kernel-after-empty", (16, 32), "cumsum", "empty")
judge.zero_kernel("judge/A/kernel-after-copy", (16, 32), "cumsum", "copy_")
judge.zero_kernel("judge/A/kernel-control", (16, 32), "cumsum", None)
judge.zero_kernel("judge/A/healthy-after-empty", (16, 32), "cumsum", "empty", fault=False)
judge.zero_weight("judge/A/weight-after-empty", (32, 32), "fc", "empty")
judge.zero_weight("judge/A/weight-control", (32, 32), "fc", None)
judge.scaled_weights("judge/B/both-doubled", 32, {"a": 2, "b": 2})
judge.scaled_weights("judge/B/control", 32, {"a": 2, "b": 3})
scores = [0.1, 0.501, 0.502, 0.2], [0.1, 0.504, 0.5, 0.2]
judge.after_choice("judge/C/fault-after-tipped-choice", (16, 32), scores, "cumsum", 1000)
judge.after_choice("judge/C/healthy", (16, 32), scores, "cumsum", 1)
judge.staircase("judge/D/20-steps", (16, 32), "roll", 20, 1.01)
judge.staircase("judge/D/80-steps", (16, 32), "roll", 80, 1.01)
judge.staircase("judge/D/healthy", (16, 32), "roll", 80, 1)
judge.after_narrow("judge/E/after-bfloat16", (16, 32), "cumsum", 1.01, "bfloat16")
judge.after_narrow("judge/E/control", (16, 32), "cumsum", 1.01, None)
judge.after_narrow("judge/E/healthy", (16, 32), "cumsum", 1, "bfloat16")

fused, unfused, fx = (
    f"recorded/torchair/{p}" for p in ("ge_fused/msprobe_ge_dump", "ge_unfused/msprobe_ge_dump", "fx/msprobe_fx_dump")
)
k.case("sources/torchair/ge-against-fx", [fused, fx], ["AddRelu"], "The fused AddRelu zeroes row 3, for both tokens.")
k.case("sources/torchair/ge-against-ge", [fused, unfused], ["AddRelu"], "The same, against a build without fusion.")
k.case("sources/torchair/healthy", [unfused, fx], [], "A healthy float16 graph against its FX nodes in float32.")
for task in "tensor", "statistics":
    sides = [
        f"recorded/atb/{task}/{side}/atb_dump_data/data/0_{pid}/0" for side, pid in (("target", 2001), ("golden", 1001))
    ]
    k.case(
        f"sources/atb/{task}",
        sides,
        ["LinearOperation"],
        "The linear operation is 1.25 times too large; the layer around it only passes that on.",
    )
for task in "tensor", "statistic":
    sides = [f"recorded/ms_graph/{task}/{side}" for side in ("target", "golden")]
    k.case(f"sources/ms-graph/{task}", sides, ["Muls.Mul-op0"], "The constant of one product is 1.5 in place of 0.5.")
k.case(
    "sources/train-vs-infer",
    ["recorded/train_vs_infer/infer", "recorded/train_vs_infer/train"],
    ["o_proj"],
    "The inference engine's o_proj is 1.25 times too large; its fused qkv_proj is right.",
)
k.case(
    "sources/sglang",
    ["recorded/sglang/target", "recorded/sglang/golden"],
    [r"layers\.0\.1(?!\d)"],
    "The GELU zeroes its last row, in a bfloat16 run against float32.",
)
npu.polygraphy(
    "sources/polygraphy",
    {"squashed": "Tanh", "gate": "Sigmoid", "logs": "Log", "answer": "Neg"},
    [4, 8],
    "gate",
    "Softplus",
)

k.write(OUT)
