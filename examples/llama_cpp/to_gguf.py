"""Converts a Hugging Face Llama to a float32 GGUF file for record_llama. It has no tokenizer, so it takes token ids."""

import argparse
from typing import Any

import gguf
import numpy as np
import torch
from transformers import AutoModelForCausalLM

# GGUF's name for each module of a layer.
LAYER = {
    "input_layernorm": "attn_norm",
    "self_attn.q_proj": "attn_q",
    "self_attn.k_proj": "attn_k",
    "self_attn.v_proj": "attn_v",
    "self_attn.o_proj": "attn_output",
    "post_attention_layernorm": "ffn_norm",
    "mlp.gate_proj": "ffn_gate",
    "mlp.up_proj": "ffn_up",
    "mlp.down_proj": "ffn_down",
}


def interleaved(weight: Any, head_size: int) -> Any:
    """transformers rotates element i of a head with element i + head_size / 2, and llama.cpp rotates neighbours."""
    head, place = np.divmod(np.arange(len(weight)), head_size)
    return weight[head * head_size + place // 2 + place % 2 * (head_size // 2)]


def convert(model: Any, path: str, permutes: bool) -> None:
    config = model.config
    is_plain = config.model_type == "llama" and config.rope_parameters["rope_type"] == "default"
    if not is_plain or config.hidden_act != "silu" or config.attention_bias or config.mlp_bias:
        raise SystemExit("only a Llama with plain RoPE, SiLU and no biases can be converted")
    writer = gguf.GGUFWriter(path, "llama")
    writer.add_tokenizer_model("none")
    writer.add_vocab_size(config.vocab_size)
    writer.add_context_length(config.max_position_embeddings)
    writer.add_block_count(config.num_hidden_layers)
    writer.add_embedding_length(config.hidden_size)
    writer.add_feed_forward_length(config.intermediate_size)
    writer.add_head_count(config.num_attention_heads)
    writer.add_head_count_kv(config.num_key_value_heads)
    writer.add_key_length(config.head_dim)
    writer.add_value_length(config.head_dim)
    writer.add_rope_dimension_count(config.head_dim)
    writer.add_rope_freq_base(config.rope_parameters["rope_theta"])
    writer.add_layer_norm_rms_eps(config.rms_norm_eps)

    modules = {"token_embd": model.model.embed_tokens, "output_norm": model.model.norm}
    if not config.tie_word_embeddings:
        modules["output"] = model.lm_head
    for number, layer in enumerate(model.model.layers):
        modules |= {f"blk.{number}.{name}": layer.get_submodule(own) for own, name in LAYER.items()}
    for name, module in modules.items():
        weight = module.weight.detach().numpy()
        is_rotated = name.endswith(("attn_q", "attn_k"))
        writer.add_tensor(f"{name}.weight", interleaved(weight, config.head_dim) if permutes and is_rotated else weight)
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("model", help="a folder, or a name on the hub")
    parser.add_argument("gguf", help="the file to write")
    parser.add_argument(
        "--forget-permutation", action="store_true", help="plant a bug: leave Q's and K's rows as they are"
    )
    options = parser.parse_args()
    loaded = AutoModelForCausalLM.from_pretrained(options.model, dtype=torch.float32)
    convert(loaded, options.gguf, not options.forget_permutation)
