"""Writes a random Llama as transformers saves it, and converts it to GGUF and to GPTQ's layout."""

import json
import re
from collections.abc import Callable, Iterable, Iterator
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any

import gguf
import ml_dtypes
import numpy as np
from numpy.typing import NDArray
from safetensors.numpy import save_file

Array = NDArray[Any]
Weights = Iterable[tuple[str, Array]]


@dataclass(frozen=True)
class Llama:
    num_hidden_layers: int = 3
    hidden_size: int = 256
    intermediate_size: int = 512
    num_attention_heads: int = 4
    num_key_value_heads: int = 2
    vocab_size: int = 320
    rope_theta: float = 100000.0
    rms_norm_eps: float = 1e-5
    model_type: str = "llama"

    def weights(self, seed: int = 0) -> Iterator[tuple[str, Array]]:
        """They are float32, and hold values of bfloat16."""
        hidden, inner = self.hidden_size, self.intermediate_size
        keys = hidden // self.num_attention_heads * self.num_key_value_heads
        layer = {"self_attn.q_proj": (hidden, hidden), "self_attn.k_proj": (keys, hidden)}
        layer |= {"self_attn.v_proj": (keys, hidden), "self_attn.o_proj": (hidden, hidden)}
        layer |= {"mlp.gate_proj": (inner, hidden), "mlp.up_proj": (inner, hidden), "mlp.down_proj": (hidden, inner)}
        shapes: dict[str, tuple[int, ...]] = {"model.embed_tokens": (self.vocab_size, hidden)}
        for index in range(self.num_hidden_layers):
            shapes |= {f"model.layers.{index}.{name}": shape for name, shape in layer.items()}
            shapes |= {f"model.layers.{index}.{name}_layernorm": (hidden,) for name in ("input", "post_attention")}
        random = np.random.default_rng(seed)
        for name, shape in (shapes | {"model.norm": (hidden,)}).items():
            noise = random.standard_normal(shape, np.float32)
            values = 1 + 0.2 * noise if len(shape) == 1 else 0.02 * noise
            yield f"{name}.weight", values.astype(ml_dtypes.bfloat16).astype(np.float32)

    def save(self, folder: str | Path, weights: Weights, **config: object) -> Path:
        """Writes float32 matrices and gains as bfloat16, and the parts of quantized weights as they are."""
        Path(folder).mkdir(parents=True, exist_ok=True)
        Path(folder, "config.json").write_text(json.dumps(asdict(self) | config), encoding="utf-8")
        stored = {
            name: np.ascontiguousarray(
                each, ml_dtypes.bfloat16 if name.endswith(".weight") and each.dtype == np.float32 else None
            )
            for name, each in weights
        }
        save_file(stored, Path(folder, "model.safetensors"))
        return Path(folder)

    def for_llama_cpp(self, weights: Weights) -> Iterator[tuple[str, Array]]:
        """Renames them, and interleaves the halves of each head of Q and K."""
        names = gguf.get_tensor_name_map(gguf.MODEL_ARCH.LLAMA, self.num_hidden_layers)
        half = self.hidden_size // self.num_attention_heads // 2
        for name, values in weights:
            interleaved = values.reshape(-1, 2, half, values.shape[-1]) if re.search("[qk]_proj", name) else None
            moved = values if interleaved is None else interleaved.swapaxes(1, 2).reshape(values.shape)
            yield names.get_name(name, (".weight",)) or name, moved

    def save_gguf(
        self, path: str | Path, weights: Weights, kind: str = "F16", imatrix: str = "", **options: Any
    ) -> Path:
        """Vectors stay float32. `imatrix` is only named. The options are those of gguf.GGUFWriter."""
        writer = gguf.GGUFWriter(path, self.model_type, **options)
        writer.add_string("quantize.imatrix.file", imatrix)
        writer.add_block_count(self.num_hidden_layers)
        writer.add_embedding_length(self.hidden_size)
        writer.add_head_count(self.num_attention_heads)
        writer.add_head_count_kv(self.num_key_value_heads)
        writer.add_rope_freq_base(self.rope_theta)
        writer.add_layer_norm_rms_eps(self.rms_norm_eps)
        for name, values in weights:
            own = gguf.GGMLQuantizationType[kind if values.ndim > 1 else "F32"]
            blocks = q4_k(values) if own.name == "Q4_K" else gguf.quants.quantize(values, own)
            writer.add_tensor(name, blocks, raw_dtype=own)
        finish(writer)
        return Path(path)


def finish(writer: Any) -> None:
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()


def q4_k(matrix: Array) -> Array:
    """The gguf package decodes this type, but cannot encode it."""
    groups = matrix.reshape(-1, 8, 32)
    lows = np.maximum(-groups.min(2), 0)

    def in_six_bits(values: Array) -> tuple[Array, Array, Array]:
        unit = (values.max(1, keepdims=True) / 63).astype(np.float16)
        codes = np.rint(values / unit).clip(0, 63).astype(np.uint8)
        return unit, codes, (unit.astype(np.float32) * codes)[..., None]

    scale_unit, s, scales = in_six_bits((groups.max(2) + lows) / 15)
    low_unit, m, offsets = in_six_bits(lows)
    codes = np.rint((groups + offsets) / scales).clip(0, 15).astype(np.uint8)
    fields: list[Array] = [scale_unit.view(np.uint8), low_unit.view(np.uint8)]
    fields += [s[:, :4] | s[:, 4:] >> 4 << 6, m[:, :4] | m[:, 4:] >> 4 << 6, s[:, 4:] & 15 | m[:, 4:] << 4]
    fields.append((codes[:, ::2] | codes[:, 1::2] << 4).reshape(-1, 128))
    return np.concatenate(fields, 1).reshape(len(matrix), -1)


def rounded(matrix: Array, bits: int = 4, group: int = 128) -> tuple[Array, Array, Array]:
    """The nearest codes, and for each group of a row its float16 scale and its zero point."""
    groups, top = matrix.reshape(len(matrix), -1, group), 2**bits - 1
    scales = ((groups.max(2) - groups.min(2)) / top).astype(np.float16)
    zeros = np.rint(-groups.min(2) / scales).clip(1, top)
    codes = (np.rint(groups / scales[..., None]) + zeros[..., None]).clip(0, top)
    return codes.reshape(matrix.shape).astype(np.uint8), scales, zeros.astype(np.uint8)


def packed(codes: Array, bits: int = 4) -> Array:
    """Each row as a stream of bits in int32 words, the first code in the lowest."""
    stream = np.unpackbits(np.ascontiguousarray(codes)[..., None], -1, bits, "little").reshape(len(codes), -1)
    return np.packbits(np.pad(stream, ((0, 0), (0, -stream.shape[1] % 32))), -1, "little").view(np.int32)


def gptq(codes: Array, scales: Array, zeros: Array, bits: int = 4) -> dict[str, Array]:
    """The parts in GPTQ's first layout, which stores each zero point less one."""
    groups = np.arange(codes.shape[1], dtype=np.int32) // (codes.shape[1] // scales.shape[1])
    return {"qweight": packed(codes, bits).T, "qzeros": packed(zeros.T - 1, bits), "scales": scales.T, "g_idx": groups}


def with_parts(weights: Weights, parts_of: Callable[[str, Array], dict[str, Array]]) -> Iterator[tuple[str, Array]]:
    """Replaces each projection's weight by its parts, which go by their suffixes."""
    for name, values in weights:
        parts = parts_of(name, values) if "_proj" in name else {"weight": values}
        yield from ((name.removesuffix("weight") + suffix, part) for suffix, part in parts.items())
