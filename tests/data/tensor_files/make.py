"""Writes the files beside it with the real libraries. It needs torch, numpy and safetensors.

tests/formats/real_files_test.cc states the values that they hold.
"""

import argparse
import pickle
from pathlib import Path

import numpy as np
import safetensors.torch
import torch

FOLDER = Path(__file__).parent


def grid() -> torch.Tensor:
    return torch.arange(1.0, 7.0).reshape(2, 3)


def checkpoint() -> dict[object, object]:
    base = grid()
    return {
        "model": torch.nn.ParameterDict({"w": torch.nn.Parameter(base)}).state_dict(keep_vars=True),
        7: [None, (base.t(), base[1, 1:])],
        "half": base.bfloat16(),
        "cube": np.arange(8, dtype=">i2").reshape(2, 2, 2).transpose(1, 0, 2),
        "array": np.asfortranarray(base.numpy()),
        "plain": [1.5, -(2**40), 2**80, "text", b"\xff", {1}, torch.Size([2]), torch.device("cpu"), np.float32(1)],
        "args": argparse.Namespace(rate=0.1),
    }


def kinds() -> dict[str, object]:
    pair = torch.tensor([1 + 2j, 3 - 4j])
    repeated = torch.sparse_coo_tensor([[1, 0, 1], [2, 1, 2]], [1.0, 2.0, 4.0], (2, 3))
    tagged = grid()
    tagged.note = torch.zeros(1)
    return {
        "expanded": torch.tensor([1.0, 2.0]).expand(2, 2),
        "conj": pair.conj(),
        "neg": pair.clone().conj().imag,
        "tagged": tagged,
        "topk": grid().topk(1),
        "per_tensor": torch.quantize_per_tensor(grid(), 0.5, 3, torch.quint8),
        "per_channel": torch.quantize_per_channel(
            grid(), torch.tensor([1, 0.5, 0.25]), torch.tensor([0, -1, 2]), 1, torch.qint8
        ),
        "coo": repeated,
        "csr": repeated.to_dense().to_sparse_csr(),
        "csc": repeated.to_dense().to_sparse_csc(),
        "bsr": grid().to_sparse_bsr((1, 1)),
        "meta": torch.empty(2, device="meta"),
        "float4": torch.zeros(2, dtype=torch.uint8).view(torch.float4_e2m1fn_x2),
    }


def dtypes() -> dict[str, torch.Tensor]:
    names = (
        "bool int8 int16 int32 int64 uint8 uint16 uint32 uint64 float8_e4m3fn float8_e4m3fnuz float8_e5m2 "
        "float8_e5m2fnuz float8_e8m0fnu float16 bfloat16 float32 float64 complex32 complex64 complex128"
    )
    return {name: torch.tensor([1.0, 4.0]).to(getattr(torch, name)) for name in names.split()}


def main() -> None:
    for protocol in (1, 2, 3, 4, 5):
        torch.save(checkpoint(), FOLDER / f"protocol{protocol}.pt", pickle_protocol=protocol)
    torch.save(checkpoint(), FOLDER / "legacy.pt", _use_new_zipfile_serialization=False)
    (FOLDER / "pickled.pkl").write_bytes(pickle.dumps(checkpoint(), 2))
    torch.save(grid(), FOLDER / "bare.pt")
    torch.save(kinds(), FOLDER / "kinds.pt")
    torch.save(dtypes(), FOLDER / "dtypes.pt")
    storable = {name: value for name, value in dtypes().items() if name not in ("complex32", "complex128")}
    safetensors.torch.save_file(storable, FOLDER / "dtypes.safetensors", metadata={"shape": "not a tensor"})
    np.save(FOLDER / "fortran.npy", grid().numpy().T.astype(">f8"))
    np.savez(FOLDER / "stored.npz", grid().numpy(), words=np.array(["a"]))
    np.savez_compressed(FOLDER / "deflated.npz", grid().numpy(), words=np.array(["a"]))


if __name__ == "__main__":
    main()
