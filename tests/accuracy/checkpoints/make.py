"""Writes cases.json, errors.csv and files.tar.xz beside this file. Usage: python make.py EMPTY_FOLDER"""

import os
import sys
from pathlib import Path

import torch
import transformers
import writers as w

OUT = Path(__file__).resolve().parent
sys.path.insert(0, str(OUT.parent))
from labels import Corpus  # noqa: E402

os.chdir(sys.argv[1])
corpus = Corpus()
add = corpus.add
L0, L1 = "model.layers.0.", "model.layers.1."


def llama(layers, hidden, intermediate, vocabulary):
    return transformers.LlamaConfig(
        num_hidden_layers=layers, hidden_size=hidden, intermediate_size=intermediate, vocab_size=vocabulary,
        num_attention_heads=4, num_key_value_heads=2, max_position_embeddings=64,
    )  # fmt: skip


SMALL = w.golden("golden/small", llama(2, 64, 128, 96), seed=11)
WIDE = w.golden("golden/wide", llama(1, 256, 256, 16), seed=12)  # For blocks of 256 and of 128 x 128.


def change(key, function):
    return lambda tensors: tensors.update({key: function(tensors[key])})


def swap_nibbles(a):
    b = a.contiguous().view(torch.uint8)
    return (b >> 4 | b << 4).view(a.dtype)


def fault(healthy, golden, limit, name, module, edit, why, **more):
    """A copy of `healthy` with one wrong weight."""
    add(w.edited(f"{Path(healthy).parent}/{name}", healthy, edit), golden, limit, why, [module + ".weight"], **more)


# GGUF
def unpermuted(name, key, golden):
    return change(name, lambda _: w.weights(golden)[key].float().numpy())


def swap_layers(t):
    t["blk.0.ffn_up.weight"], t["blk.1.ffn_up.weight"] = t["blk.1.ffn_up.weight"], t["blk.0.ffn_up.weight"]


def neighbours_share_a_byte(blocks):
    codes = torch.from_numpy(blocks[:, 2:].copy())
    codes = torch.cat([codes & 15, codes >> 4], 1)
    blocks[:, 2:] = (codes[:, 0::2] | codes[:, 1::2] << 4).numpy()


def no_minimum(blocks):
    blocks[:, 2:4] = 0


def no_high_bits(blocks):
    blocks[:, 128:192] = 0xAA


key = L1 + "self_attn.k_proj.weight"
add(
    w.to_gguf("gguf-f16/healthy.gguf", SMALL, "F16"),
    SMALL,
    1e-4,
    "F16 with GGUF's names and llama's permutation of Q and K.",
)
add(
    w.to_gguf("gguf-f16/k-not-permuted.gguf", SMALL, "F16", unpermuted("blk.1.attn_k.weight", key, SMALL)),
    SMALL,
    1e-4,
    "One K keeps Hugging Face's order of rows.",
    [key],
)
add(
    w.to_gguf("gguf-f16/norm-plus-one.gguf", SMALL, "F16", change("blk.0.ffn_norm.weight", lambda a: a + 1)),
    SMALL,
    1e-4,
    "One norm has 1 added, as Gemma's converter does.",
    [L0 + "post_attention_layernorm.weight"],
)
key = L0 + "self_attn.q_proj.weight"
add(w.to_gguf("gguf-q8_0/healthy.gguf", SMALL, "Q8_0"), SMALL, 0.01, "Q8_0 from llama-quantize.")
add(
    w.to_gguf("gguf-q8_0/q-not-permuted.gguf", SMALL, "Q8_0", unpermuted("blk.0.attn_q.weight", key, SMALL)),
    SMALL,
    0.01,
    "One Q keeps Hugging Face's order of rows.",
    [key],
)
add(
    w.to_gguf("gguf-q8_0/layers-swapped.gguf", SMALL, "Q8_0", swap_layers),
    SMALL,
    0.01,
    "The two layers have each other's up projection, so both are wrong.",
    [L0 + "mlp.up_proj.weight", L1 + "mlp.up_proj.weight"],
)
good = w.to_gguf("gguf-q4_0/healthy.gguf", SMALL, "Q4_0")
add(good, SMALL, 0.11, "Q4_0 from llama-quantize, which keeps the output matrix wider.")
add(
    w.edited_gguf("gguf-q4_0/nibble-order.gguf", good, "blk.1.attn_output.weight", neighbours_share_a_byte),
    SMALL,
    0.11,
    "In one matrix neighbours share a byte, where Q4_0 pairs element i with i + 16.",
    [L1 + "self_attn.o_proj.weight"],
)
good = w.to_gguf("gguf-q4_k/healthy.gguf", WIDE, "Q4_K_M")
add(good, WIDE, 0.09, "Q4_K_M from llama-quantize, a mix of Q4_K and Q6_K.")
add(
    w.edited_gguf("gguf-q4_k/minimum-dropped.gguf", good, "blk.0.attn_k.weight", no_minimum),
    WIDE,
    0.09,
    "The blocks of one matrix have lost their minimum.",
    [L0 + "self_attn.k_proj.weight"],
)
good = w.to_gguf("gguf-q6_k/healthy.gguf", WIDE, "Q6_K")
add(good, WIDE, 0.025, "Q6_K from llama-quantize.")
add(
    w.edited_gguf("gguf-q6_k/high-bits-lost.gguf", good, "blk.0.attn_v.weight", no_high_bits),
    WIDE,
    0.025,
    "The two high bits of one matrix's codes are constant.",
    [L0 + "self_attn.v_proj.weight"],
)

# FP8
good = w.to_fp8("fp8-block/healthy", WIDE)
add(good, WIDE, 0.03, "e4m3 with a scale for each block of 128 x 128.")
m = L0 + "mlp.gate_proj"
fault(
    good,
    WIDE,
    0.03,
    "scale-inverted",
    m,
    change(m + ".weight_scale_inv", torch.reciprocal),
    "One weight_scale_inv holds the reciprocal, as its name suggests.",
)
scales = {
    k.removesuffix(".weight_scale_inv"): v
    for k, v in w.weights(good).items()
    if k.endswith("_inv") and v.shape == (2, 2)
}
m = max(scales, key=lambda k: (scales[k] / scales[k].T).max())
fault(
    good,
    WIDE,
    0.03,
    "scales-transposed",
    m,
    change(m + ".weight_scale_inv", torch.t),
    "One grid of scales is transposed, so two of four blocks have each other's scale.",
)

# compressed-tensors
good = w.to_compressed("ct-int4/healthy", SMALL, "W4A16", 32)
add(good, SMALL, 0.12, "Symmetric int4 packed in int32, in groups of 32.")
m = L0 + "mlp.down_proj"
fault(
    good,
    SMALL,
    0.12,
    "nibble-order",
    m,
    change(m + ".weight_packed", swap_nibbles),
    "The nibbles of each byte are exchanged in one matrix.",
)
good = w.to_compressed("ct-int4/healthy-asymmetric", SMALL, "W4A16_ASYM", 32)
add(good, SMALL, 0.11, "The same with packed zero points.")
m = L1 + "self_attn.v_proj"
fault(
    good,
    SMALL,
    0.11,
    "zero-point-off-by-one",
    m,
    change(m + ".weight_zero_point", lambda z: z - 0x11111111),
    "The zero points of one matrix are one too low.",
)
good = w.to_compressed("ct-int8/healthy", SMALL, "W8A8")
add(good, SMALL, 0.012, "int8 with a scale for each row.")
m = L1 + "mlp.gate_proj"
fault(
    good,
    SMALL,
    0.012,
    "scales-of-sibling",
    m,
    lambda t: t.update({m + ".weight_scale": t[L1 + "mlp.up_proj.weight_scale"]}),
    "One gate projection has the up projection's scales.",
)
good = w.to_compressed("mxfp4/healthy", SMALL, "MXFP4A16")
add(good, SMALL, 0.14, "MXFP4 in compressed-tensors' layout.")
m = L0 + "self_attn.o_proj"
fault(
    good,
    SMALL,
    0.14,
    "exponent-off-by-one",
    m,
    change(m + ".weight_scale", lambda s: s - 1),
    "The exponents of one matrix have a bias of 126, which halves it.",
)
good = w.to_compressed("nvfp4/healthy", SMALL, "NVFP4A16")
add(good, SMALL, 0.11, "NVFP4 in compressed-tensors' layout.")
m = L1 + "mlp.up_proj"
fault(
    good,
    SMALL,
    0.11,
    "global-scale-inverted",
    m,
    change(m + ".weight_global_scale", torch.reciprocal),
    "One global scale is a factor, as ModelOpt has it, and not a divisor.",
)

# GPTQ
good = w.to_gptq("gptq/healthy", SMALL, 32, sym=True, desc_act=False)
add(good, SMALL, 0.16, "Symmetric 4-bit GPTQ, whose stored zero points are one less than the real ones.")
m = L1 + "mlp.down_proj"
fault(
    good,
    SMALL,
    0.16,
    "zero-point-off-by-one",
    m,
    change(m + ".qzeros", lambda z: z + 0x11111111),
    "One matrix has the zero points of format v2 in a v1 checkpoint.",
)
good = w.to_gptq("gptq/healthy-act-order", SMALL, 32, sym=False, desc_act=True)
add(good, SMALL, 0.16, "Asymmetric GPTQ with desc_act, so that g_idx is not in order.")
m = L0 + "mlp.down_proj"
fault(
    good,
    SMALL,
    0.16,
    "g_idx-sorted",
    m,
    change(m + ".g_idx", lambda g: g.sort().values),
    "One g_idx is in plain order, so columns take other groups' scales and zero points.",
)


# AWQ
def plain_order(a):
    codes = torch.stack([a >> 4 * i & 15 for i in (0, 4, 1, 5, 2, 6, 3, 7)])
    return sum(codes[i] << 4 * i for i in range(8))


good = w.to_awq("awq/healthy", SMALL, 32)
add(good, SMALL, 0.11, "AWQ's GEMM layout, with no channel rescaled.")
m = L0 + "self_attn.q_proj"
fault(
    good,
    SMALL,
    0.11,
    "nibble-order",
    m,
    change(m + ".qweight", plain_order),
    "One matrix is packed in the order 0 to 7, and not 0, 2, 4, 6, 1, 3, 5, 7.",
)
m = L1 + "mlp.gate_proj"
fault(
    good,
    SMALL,
    0.11,
    "zero-point-off-by-one",
    m,
    change(m + ".qzeros", lambda z: z - 0x11111111),
    "One matrix's zero points are stored less one, as GPTQ does.",
)
corpus.add_rescaled(
    w.to_awq("awq/healthy-rescaled", SMALL, 32, rescale=True),
    SMALL,
    0.14,
    "As in a real AWQ model, channel scales have moved between norms and matrices; "
    "the function is the same, so nothing may be blamed.",
)

# bitsandbytes
good = w.to_nf4("nf4/healthy", SMALL, nested=False)
add(good, SMALL, 0.11, "NF4 in blocks of 64.")
m = L1 + "self_attn.q_proj"
fault(good, SMALL, 0.11, "nibble-order", m, change(m + ".weight", swap_nibbles), "One matrix has its low nibble first.")
add(w.to_nf4("nf4/healthy-nested", SMALL, nested=True), SMALL, 0.11, "NF4 whose block scales are quantized too.")

# msModelSlim
good = w.to_modelslim("modelslim-w8a8/healthy", SMALL, torch.bfloat16)
add(good, SMALL, 0.012, "Static W8A8 of a bfloat16 model, with deq_scale in float32.")
m = L0 + "mlp.up_proj"
fault(
    good,
    SMALL,
    0.012,
    "input-scale-forgotten",
    m,
    lambda t: t.update({m + ".deq_scale": t[m + ".deq_scale"] / t[m + ".input_scale"]}),
    "One deq_scale is the weight's scale alone, without the input's.",
)
good = w.to_modelslim("modelslim-w8a8/healthy-float16", SMALL, torch.float16)
add(good, SMALL, 0.012, "The same of a float16 model, with deq_scale as a float32's bits in int64.")
m = L1 + "self_attn.o_proj"
fault(
    good,
    SMALL,
    0.012,
    "codes-transposed",
    m,
    change(m + ".weight", torch.t),
    "The codes of one square matrix are transposed.",
)

# PyTorch's distributed checkpoints
first, second = L1 + "mlp.gate_proj.weight", L0 + "self_attn.o_proj.weight"
w.to_dcp(
    SMALL, {"dcp/healthy": (None, None), "dcp/chunks-swapped": (first, [1, 0]), "dcp/chunk-repeated": (second, [0, 0])}
)
add("dcp/healthy", SMALL, 0, "Two ranks, with matrices cut along either axis and norms replicated.")
add("dcp/chunks-swapped", SMALL, 0, "The two chunks of one matrix are at each other's offset.", [first])
add("dcp/chunk-repeated", SMALL, 0, "Both ranks saved the first columns of one matrix.", [second])

# MindSpore
plain = w.weights(SMALL)
renamed = {
    k.replace("norm.weight", "norm.gamma").replace("tokens.weight", "tokens.embedding_table"): v
    for k, v in plain.items()
}
first, second = L1 + "self_attn.v_proj.weight", L0 + "self_attn.q_proj.weight"
w.to_ckpt({
    "mindspore/healthy.ckpt": plain,
    "mindspore/wrong-layer.ckpt": plain | {first: plain[L0 + "self_attn.v_proj.weight"]},
    "mindspore/healthy-own-names.ckpt": renamed,
    "mindspore/transposed.ckpt": renamed | {second: plain[second].T.contiguous()},
})  # fmt: skip
add("mindspore/healthy.ckpt", SMALL, 0, "The same keys in bfloat16, with a CRC at the end.")
add("mindspore/wrong-layer.ckpt", SMALL, 0, "Layer 1 has the V of layer 0.", [first])
add("mindspore/healthy-own-names.ckpt", SMALL, 0, "With MindSpore's names gamma and embedding_table.")
add("mindspore/transposed.ckpt", SMALL, 0, "With those names, and one square matrix transposed.", [second])

# A port
table = {
    "net.wte.table": (["model.embed_tokens.weight"], False),
    "net.ln_f.g": (["model.norm.weight"], False),
    "head.kernel": (["lm_head.weight"], True),
}
for n, layer in enumerate([L0, L1]):
    for new, old in {
        "ln_1.g": ["input_layernorm"],
        "mixer.c_attn.kernel": ["self_attn.q_proj", "self_attn.k_proj", "self_attn.v_proj"],
        "mixer.c_out.kernel": ["self_attn.o_proj"], "ln_2.g": ["post_attention_layernorm"],
        "ff.w1.kernel": ["mlp.gate_proj"], "ff.w2.kernel": ["mlp.down_proj"], "ff.w3.kernel": ["mlp.up_proj"],
    }.items():  # fmt: skip
        table[f"net.h.{n}.{new}"] = ([f"{layer}{name}.weight" for name in old], new.endswith("kernel"))
good = w.to_port("port/healthy", SMALL, table)
add(
    good, SMALL, 0, "Other names throughout, Q, K and V fused, and every linear layer stored as [in, out].", table=table
)
fault(
    good,
    SMALL,
    0,
    "transpose-forgotten",
    L1 + "self_attn.o_proj",
    change("net.h.1.mixer.c_out.kernel", torch.t),
    "One square matrix is not transposed, though every other linear layer is.",
    table=table,
)
scaled = change("net.h.0.mixer.c_attn.kernel", lambda a: torch.cat([a[:, :64] / 4, a[:, 64:]], 1))
fault(
    good,
    SMALL,
    0,
    "q-prescaled",
    L0 + "self_attn.q_proj",
    scaled,
    "The Q part of one fused matrix has attention's scale folded in.",
    table=table,
)

corpus.write(OUT)
