"""Records a small Llama of transformers, with random weights, or its port to JAX.

The port has names of its own, fuses Q, K and V, keeps its matrices as [in, out], and scans over its layers under jit.
"""

import argparse
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
import torch
from transformers import LlamaConfig, LlamaForCausalLM

import opdiff

VOCABULARY, WIDTH, LAYERS, HEADS, KV_HEADS, HEAD_SIZE = 320, 128, 3, 4, 2, 32
EPSILON, ROPE_BASE = 1e-6, 10000.0
TOKENS = np.random.default_rng(0).integers(VOCABULARY, size=(2, 24))


def make_reference() -> Any:
    torch.manual_seed(0)
    config = LlamaConfig(
        vocab_size=VOCABULARY,
        hidden_size=WIDTH,
        intermediate_size=352,
        num_hidden_layers=LAYERS,
        num_attention_heads=HEADS,
        num_key_value_heads=KV_HEADS,
        rms_norm_eps=EPSILON,
        rope_parameters={"rope_type": "default", "rope_theta": ROPE_BASE},
        initializer_range=0.08,
    )
    model = LlamaForCausalLM(config).eval()
    for weight in model.parameters():
        if weight.ndim == 1:  # Gains of 1 would hide a port that forgets them.
            torch.nn.init.uniform_(weight, 0.5, 1.5)
    return model


def convert(model: Any, dtype: str) -> dict[str, Any]:
    state = {name.removeprefix("model."): weight.numpy().T for name, weight in model.state_dict().items()}

    def stacked(*names: str) -> Any:
        layers = [np.concatenate([state[f"layers.{n}.{name}.weight"] for name in names], -1) for n in range(LAYERS)]
        return jnp.asarray(np.stack(layers), dtype)

    return {
        "table": jnp.asarray(state["embed_tokens.weight"].T, dtype),
        "blocks": {
            "gain1": stacked("input_layernorm"),
            "wqkv": stacked("self_attn.q_proj", "self_attn.k_proj", "self_attn.v_proj"),
            "wo": stacked("self_attn.o_proj"),
            "gain2": stacked("post_attention_layernorm"),
            "w13": stacked("mlp.gate_proj", "mlp.up_proj"),
            "w2": stacked("mlp.down_proj"),
        },
        "gain": jnp.asarray(state["norm.weight"], dtype),
        "head": jnp.asarray(state["lm_head.weight"], dtype),
    }


def normalize(x: Any, gain: Any) -> Any:
    wide = x.astype(jnp.float32)
    return (wide * jax.lax.rsqrt(jnp.mean(wide * wide, -1, keepdims=True) + EPSILON)).astype(x.dtype) * gain


def rotate(x: Any, interleaves: bool) -> Any:
    """x is [batch, token, head, element]. These weights pair an element with the one half a head away."""
    angles = jnp.arange(x.shape[1])[:, None, None] * ROPE_BASE ** -(jnp.arange(0, HEAD_SIZE, 2) / HEAD_SIZE)
    a, b = (x[..., 0::2], x[..., 1::2]) if interleaves else jnp.split(x, 2, -1)
    turned = a * jnp.cos(angles) - b * jnp.sin(angles), b * jnp.cos(angles) + a * jnp.sin(angles)
    return jnp.stack(turned, -1 if interleaves else -2).reshape(x.shape).astype(x.dtype)


def block(x: Any, weights: dict[str, Any], interleaves: bool) -> tuple[Any, None]:
    normed = opdiff.tap("norm1", normalize(x, weights["gain1"]))
    qkv = opdiff.tap("qkv", normed @ weights["wqkv"])
    q, k, v = jnp.split(qkv.reshape(*x.shape[:2], -1, HEAD_SIZE), [HEADS, HEADS + KV_HEADS], 2)
    q = opdiff.tap("q_rotated", rotate(q, interleaves))
    k = opdiff.tap("k_rotated", rotate(k, interleaves))
    context = opdiff.tap("context", jax.nn.dot_product_attention(q, k, v, is_causal=True).reshape(x.shape))
    x = opdiff.tap("attended", x + context @ weights["wo"])
    normed = opdiff.tap("norm2", normalize(x, weights["gain2"]))
    gate, up = jnp.split(opdiff.tap("gate_up", normed @ weights["w13"]), 2, -1)
    hidden = opdiff.tap("swiglu", jax.nn.silu(gate) * up)
    return opdiff.tap("block", x + hidden @ weights["w2"]), None


def decoder(weights: dict[str, Any], tokens: Any, interleaves: bool) -> Any:
    x = opdiff.tap("embedded", weights["table"][opdiff.tap("tokens", tokens)])
    x, _ = jax.lax.scan(partial(block, interleaves=interleaves), x, weights["blocks"])
    x = opdiff.tap("final_norm", normalize(x, weights["gain"]))
    return opdiff.tap("logits", x @ weights["head"])


def record_reference(folder: str) -> None:
    model, tokens = make_reference(), torch.from_numpy(TOKENS)
    with torch.no_grad(), opdiff.record(model, folder):
        model(tokens)


def record_port(folder: str, dtype: str = "float32", bug: bool = False) -> None:
    weights = convert(make_reference(), dtype)
    with opdiff.record(None, folder):
        jax.jit(partial(decoder, interleaves=bug))(weights, TOKENS)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", help="for the recording")
    parser.add_argument("--reference", action="store_true", help="record transformers, and not the port")
    parser.add_argument("--dtype", choices=["float32", "bfloat16"], default="float32", help="of the port")
    parser.add_argument("--bug", action="store_true", help="plant one: interleave RoPE, but permute no weights")
    options = parser.parse_args()
    if options.reference:
        record_reference(options.folder)
    else:
        record_port(options.folder, options.dtype, options.bug)
