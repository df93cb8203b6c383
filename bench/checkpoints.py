"""Time quantized checkpoints against their bfloat16 original of 2.1 GB, beside reading both and beside a script.

The model is a random Llama. The scripts decode each weight, with the gguf package or with PyTorch, and compute its
relative error. They are told the names and the permutation, which opdiff finds for itself.
"""

import argparse
import importlib
import shutil
import sys
import tempfile
from pathlib import Path

from bench.timing import measure, measure_in_turn, show

_BUILD = Path(__file__).parents[1] / "build/release"
_SIZES = {
    "num_hidden_layers": 16,
    "hidden_size": 2048,
    "intermediate_size": 8192,
    "num_attention_heads": 32,
    "num_key_value_heads": 8,
    "vocab_size": 49152,
}


def run_script(target: Path, golden: Path) -> None:
    torch, gguf, safetensors = map(importlib.import_module, ("torch", "gguf", "safetensors"))
    original = safetensors.safe_open(golden / "model.safetensors", "pt")
    names, errors = original.keys(), []
    if (target / "model.gguf").exists():
        stored = {tensor.name: tensor for tensor in gguf.GGUFReader(target / "model.gguf").tensors}
        weights = ((name, original.get_tensor(name).float().numpy()) for name in names)
        for name, expected in importlib.import_module("bench.checkpoint_files").Llama(**_SIZES).for_llama_cpp(weights):
            decoded = torch.tensor(gguf.quants.dequantize(stored[name].data, stored[name].tensor_type))
            errors.append((decoded - torch.from_numpy(expected)).norm() / torch.from_numpy(expected).norm())
    else:
        file, shifts = safetensors.safe_open(target / "model.safetensors", "pt"), torch.arange(0, 32, 4).int()
        for name in names:
            if "_proj" in name:
                codes, zeros, scales, groups = (
                    file.get_tensor(name.removesuffix("weight") + part)
                    for part in ("qweight", "qzeros", "scales", "g_idx")
                )
                codes = (codes[:, None] >> shifts[:, None] & 15).flatten(0, 1)
                zeros = (zeros[..., None] >> shifts & 15).flatten(1) + 1
                decoded = ((codes - zeros[groups]) * scales.float()[groups]).T
            else:
                decoded = file.get_tensor(name).float()
            expected = original.get_tensor(name).float()
            errors.append((decoded - expected).norm() / expected.norm())
    sys.exit(0 if max(errors) < 0.2 else 1)


def write(folder: Path) -> None:
    files = importlib.import_module("bench.checkpoint_files")
    model = files.Llama(**_SIZES)
    model.save(folder / "golden", model.weights())
    (folder / "Q4_K").mkdir()
    model.save_gguf(folder / "Q4_K/model.gguf", model.for_llama_cpp(model.weights()), "Q4_K")
    parts = files.with_parts(model.weights(), lambda _, matrix: files.gptq(*files.rounded(matrix)))
    model.save(folder / "GPTQ", parts, quantization_config={"quant_method": "gptq", "group_size": 128})


def main() -> int:
    parser = argparse.ArgumentParser("./dev bench checkpoints", description=__doc__)
    parser.add_argument("--runs", type=int, default=5, choices=range(1, 11), metavar="N", help="5 by default")
    parser.add_argument("--folder", type=Path, help="keep the 3.6 GB of inputs here, for the next run")
    parser.add_argument("--script", nargs=2, type=Path, help=argparse.SUPPRESS)
    parser.add_argument("--list-needs", action="store_true", help=argparse.SUPPRESS)
    options = parser.parse_args()
    if options.list_needs:
        print("reading packages")
        return 0
    if options.script:
        run_script(*options.script)
    folder = options.folder or Path(tempfile.mkdtemp())
    try:
        if not (folder / "GPTQ/model.safetensors").exists():
            write(folder)
        for kind in "Q4_K", "GPTQ":
            sides = [folder / kind, folder / "golden"]
            commands = [[_BUILD / "bench/read_files", *sides], [_BUILD / "opdiff", *sides]]
            reading, own = measure_in_turn(commands, options.runs, [])
            script = measure([sys.executable, "-m", "bench.checkpoints", "--script", *sides], 1)
            print(kind)
            show("reading both", reading)
            show("opdiff", own, f"{own.seconds / reading.seconds:.1f} times reading")
            show("a script", script, f"{script.seconds / own.seconds:.0f} times opdiff")
    finally:
        if not options.folder:
            shutil.rmtree(folder)
    return 0


if __name__ == "__main__":
    sys.exit(main())
