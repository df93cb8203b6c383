"""Writes the folder mindspore with MindSpore itself, on a CPU: python make_mindspore.py.

tests/cli/test_mindspore_checkpoints.py states the values that the files hold.
"""

from pathlib import Path
from typing import Any

import mindspore as ms
import numpy as np
from mindspore.train import serialization

FOLDER = Path(__file__).resolve().parent / "mindspore"
GRID = np.arange(6).reshape(2, 3)


def save(name: str, tensors: dict[str, Any], **options: Any) -> None:
    ms.save_checkpoint([{"name": key, "data": value} for key, value in tensors.items()], str(FOLDER / name), **options)
    (FOLDER / name).chmod(0o644)


FOLDER.mkdir(exist_ok=True)
names = ["bool_", "int8", "int16", "int32", "int64", "uint8", "uint16", "uint32", "uint64"]
names += ["float16", "bfloat16", "float32", "float64"]
save("dtypes.ckpt", {name.rstrip("_"): ms.Tensor(GRID, getattr(ms, name)) for name in names})
weights = {"fc.weight": ms.Tensor(GRID, ms.float32), "scale": ms.Tensor(2.5, ms.float32)}
save("checked.ckpt", weights, crc_check=True, append_dict={"epoch": 3, "note": "warm 预热"})
for mode in "AES-GCM", "AES-CBC":
    save(f"{mode.lower()}.ckpt", weights, enc_key=b"0123456789abcdef", enc_mode=mode)
save("int4.ckpt", weights | {"packed": ms.Tensor(GRID.astype(np.int8), ms.qint4x2)})
# MindSpore cuts a tensor into entries of so many KiB, which is otherwise 512 MiB.
serialization.SLICE_SIZE = 1
save("sliced.ckpt", {"long.weight": ms.Tensor(np.arange(600).reshape(20, 30), ms.float32)} | weights, crc_check=True)
