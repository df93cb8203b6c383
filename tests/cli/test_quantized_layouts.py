"""Each layout is written with NumPy from random codes, and must decode to what its formula gives.

The accuracy suite has files from the real libraries.
"""

import json

import numpy as np
import pytest
from ml_dtypes import float4_e2m1fn, float8_e4m3fn

from bench.checkpoint_files import Llama, gptq, packed

ROWS, COLUMNS, GROUP = 32, 96, 32


def codes(bits, columns=COLUMNS, lowest=0):
    return np.random.default_rng(columns).integers(lowest, 2**bits, (ROWS, columns), np.uint8)


def scales(*shape, dtype=np.float32):
    return np.random.default_rng(1).uniform(0.5, 2, shape).astype(dtype)


def spread(blocks, rows=1, columns=GROUP):
    return blocks.astype(np.float32).repeat(rows, 0).repeat(columns, 1)[:ROWS, :COLUMNS]


def integers(bits):
    parts = codes(bits), scales(ROWS, COLUMNS // GROUP, dtype=np.float16), codes(bits, COLUMNS // GROUP, 1)
    return *parts, (parts[0] - spread(parts[2])) * spread(parts[1])


def fp4_values():
    return codes(4).view(float4_e2m1fn).astype(np.float32)


def of_gptq(bits):
    *parts, weight = integers(bits)
    return gptq(*parts, bits), weight, {"quant_method": "gptq"}


def gptq_v2_in_order_of_importance():
    own, scale, zeros, weight = integers(4)
    order = np.random.default_rng(2).permutation(COLUMNS)
    parts = gptq(own[:, order], scale, zeros + 1)
    return parts | {"g_idx": parts["g_idx"][order]}, weight[:, order], {"checkpoint_format": "gptq_v2"}


def awq():
    own, scale, zeros, weight = integers(4)
    order = np.arange(ROWS).reshape(-1, 8)[:, [0, 2, 4, 6, 1, 3, 5, 7]].ravel()
    return {"qweight": packed(own.T[:, order]), "qzeros": packed(zeros.T[:, order]), "scales": scale.T}, weight, {}


def pack_quantized(bits, symmetric):
    own, scale, zeros, weight = integers(bits)
    parts = {"weight_packed": packed(own, bits), "weight_scale": scale, "weight_shape": np.array(own.shape)}
    if symmetric:
        return parts, (own - np.float32(2 ** (bits - 1))) * spread(scale), {}
    return parts | {"weight_zero_point": packed(zeros.T, bits).T}, weight, {}


def int8(scale_name, scale, factor=1, **more):
    own = codes(8).view(np.int8)
    shift = more.get("weight_offset", np.float32(0))
    return {"weight": own, scale_name: scale} | more, (own - shift) * scale.reshape(-1, 1) * np.float32(factor), {}


def fp8_blocks():
    own, scale = (codes(8) & 0xF7).view(float8_e4m3fn), scales(2, 2)
    weight = own.astype(np.float32) * spread(scale, 24, 64)
    return {"weight": own, "weight_scale_inv": scale}, weight, {"weight_block_size": [24, 64]}


def mxfp4():
    powers = codes(3, COLUMNS // 32) + 120
    parts = {"weight_packed": packed(codes(4)).view(np.uint8), "weight_scale": powers}
    return parts, fp4_values() * spread(2.0 ** (powers - 127.0)), {}


def nvfp4(name, global_name, factor):
    scale = scales(ROWS, COLUMNS // 16, dtype=float8_e4m3fn)
    parts = {name: packed(codes(4)).view(np.uint8), "weight_scale": scale, global_name: np.float32([4])}
    return parts, fp4_values() * spread(scale, 1, 16) * factor, {}


def nf4():
    flat, table, absmax = codes(4).ravel(), np.linspace(-1, 1, 16, dtype=np.float32) ** 3, scales(ROWS * COLUMNS // 64)
    state = np.frombuffer(json.dumps({"shape": [ROWS, COLUMNS], "blocksize": 64}).encode(), np.uint8)
    parts = {"weight": (flat[::2] << 4 | flat[1::2])[:, None], "weight.absmax": absmax, "weight.quant_map": table}
    weight = (table[flat] * absmax.repeat(64)).reshape(ROWS, COLUMNS)
    return parts | {"weight.quant_state.bitsandbytes__nf4": state}, weight, {}


def modelslim():
    parts, weight, _ = int8("deq_scale", scales(ROWS), 4, input_scale=np.float16([0.25]))
    return parts | {"deq_scale": parts["deq_scale"].view(np.uint32).astype(np.int64)}, weight, {}


LAYOUTS = {f"gptq-{bits}": of_gptq(bits) for bits in (2, 3, 4, 8)} | {
    "gptq-v2": gptq_v2_in_order_of_importance(),
    "awq": awq(),
    "pack-quantized-4": pack_quantized(4, False),
    "pack-quantized-8": pack_quantized(8, True),
    "int8-by-tensor": int8("weight_scale", scales(1)),
    "int8-with-offset": int8("weight_scale", scales(ROWS, 1), weight_offset=codes(3, 1).astype(np.float32)),
    "fp8-blocks": fp8_blocks(),
    "mxfp4": mxfp4(),
    "nvfp4": nvfp4("weight_packed", "weight_global_scale", 1 / 4),
    "modelopt-nvfp4": nvfp4("weight", "weight_scale_2", 4),
    "bitsandbytes-8": int8("SCB", scales(ROWS), 1 / 127),
    "bitsandbytes-4": nf4(),
    "modelslim": modelslim(),
}


def write(parts, config, folder="target", stem="up_proj."):
    return Llama().save(folder, [(stem + name, part) for name, part in parts.items()], quantization_config=config)


def converted(opdiff, path):
    return {path.stem: np.load(path) for path in opdiff.convert(path).folder.rglob("*.npy")}


@pytest.mark.parametrize("layout", LAYOUTS)
def test_the_parts_are_one_decoded_weight(opdiff, layout):
    parts, weight, config = LAYOUTS[layout]
    arrays = converted(opdiff, write(parts, config))
    assert set(arrays) - {"up_proj.input_scale"} == {"up_proj.weight"}
    np.testing.assert_allclose(arrays["up_proj.weight"], weight, rtol=2e-7)


def test_gpt_oss_experts_are_transposed_as_its_float_model_has_them(opdiff):
    parts, weight, _ = mxfp4()
    blocks, powers = (
        parts["weight_packed"].reshape(2, ROWS // 2, -1, 16),
        parts["weight_scale"].reshape(2, ROWS // 2, -1),
    )
    arrays = converted(opdiff, write({"_blocks": blocks, "_scales": powers, "_bias": scales(2)}, {}, stem="up_proj"))
    np.testing.assert_array_equal(arrays["up_proj"], weight.reshape(2, ROWS // 2, -1).swapaxes(1, 2))


@pytest.mark.parametrize("layout", LAYOUTS)
def test_a_part_of_another_size_is_not_read_past_its_end(opdiff, layout):
    parts, _, config = LAYOUTS[layout]
    for name, part in parts.items():
        if part.size > 2:
            outcome = opdiff.run("show", write(parts | {name: part[:-1]}, config), "--values")
            assert outcome.status == 0 and outcome.says("up_proj."), name


def test_another_method_is_named(opdiff):
    outcome = opdiff.run("show", write(awq()[0], {"quant_method": "aqlm"}))
    assert outcome.says("aqlm", "does not decode") and outcome.says("up_proj.qweight")
