"""Converts a Hugging Face checkpoint with each format's own library. Paths are relative to the current folder."""

import copy
import importlib.util
import json
import os
import shutil
import subprocess
import sys
import tempfile
import types
from pathlib import Path
from unittest import mock

import gguf
import numpy as np
import torch
import transformers
from safetensors.torch import load_file, save_file


def golden(path, config, seed):
    """Random bfloat16 weights. As in a trained model, they have heavy tails and their rows differ in size."""
    torch.manual_seed(seed)
    model = transformers.AutoModelForCausalLM.from_config(config)
    for name, p in model.named_parameters():
        if "norm" in name:
            p.data = 1 + 0.2 * torch.randn_like(p)
        elif p.ndim == 1:
            p.data = 0.3 * torch.randn_like(p)
        else:
            p.data = 0.02 * torch.distributions.StudentT(12).sample(p.shape) * (0.2 * torch.randn(len(p), 1)).exp()
    model.bfloat16().save_pretrained(path)
    return path


def weights(folder):
    return load_file(next(Path(folder).glob("*.safetensors")))


def _config(folder):
    return json.loads(Path(folder, "config.json").read_text())


def _model(folder, dtype=torch.bfloat16, **options):
    return transformers.AutoModelForCausalLM.from_pretrained(folder, dtype=dtype, **options)


def _linears(model):
    return [(n, m) for n, m in model.named_modules() if isinstance(m, torch.nn.Linear) and n != "lm_head"]


def _save(path, source, tensors, **config):
    Path(path).mkdir(parents=True)
    if _config(source).get("tie_word_embeddings"):
        tensors.pop("lm_head.weight", None)
    save_file({k: v.contiguous() for k, v in tensors.items()}, f"{path}/model.safetensors", {"format": "pt"})
    Path(path, "config.json").write_text(json.dumps(_config(source) | config, indent=2) + "\n")
    return path


def edited(path, source, change):
    """A copy of a safetensors folder, after `change` has altered its dict of tensors."""
    shutil.copytree(source, path)
    file = next(Path(path).glob("*.safetensors"))
    tensors = {k: v.clone() for k, v in load_file(file).items()}
    change(tensors)
    save_file({k: v.contiguous().clone() for k, v in tensors.items()}, file, {"format": "pt"})
    return path


def _calibration(size):
    """Stands for a layer's inputs: correlated channels of unequal size."""
    x = torch.randn(1024, size)
    return (x + 0.5 * x @ torch.randn(size, size) / size**0.5) * (0.3 * torch.randn(size)).exp()


def _bare_package(name):
    """Makes a package's modules importable without its __init__, which needs an older transformers."""
    if name not in sys.modules:
        package = types.ModuleType(name)
        package.__spec__ = importlib.util.find_spec(name)
        package.__path__ = package.__spec__.submodule_search_locations
        sys.modules[name] = package


def permute(a, heads):
    """From Hugging Face's order of rotary rows to that of Meta and GGUF."""
    return a.reshape(heads, 2, a.shape[0] // heads // 2, *a.shape[1:]).swapaxes(1, 2).reshape(a.shape)


def to_gguf(path, source, kind, change=lambda tensors: None):
    """The gguf package writes F16, and llama-quantize makes the other kinds from it. `change` sees GGUF's names."""
    c = _config(source)
    layers, heads, kv_heads = c["num_hidden_layers"], c["num_attention_heads"], c["num_key_value_heads"]
    arch = next(a for a, name in gguf.MODEL_ARCH_NAMES.items() if name == c["model_type"])
    names, tensors = gguf.get_tensor_name_map(arch, layers), {}
    for key, value in weights(source).items():
        a = value.float().numpy()
        if arch == gguf.MODEL_ARCH.LLAMA and ("q_proj" in key or "k_proj" in key):
            a = permute(a, heads if "q_proj" in key else kv_heads)
        tensors[names.get_name(key, try_suffixes=(".weight", ".bias"))] = a
    change(tensors)
    Path(path).parent.mkdir(parents=True, exist_ok=True)
    first = path if kind == "F16" else path + ".f16"
    w = gguf.GGUFWriter(first, c["model_type"])
    w.add_block_count(layers)
    w.add_context_length(c["max_position_embeddings"])
    w.add_embedding_length(c["hidden_size"])
    w.add_feed_forward_length(c["intermediate_size"])
    w.add_head_count(heads)
    w.add_head_count_kv(kv_heads)
    w.add_layer_norm_rms_eps(c["rms_norm_eps"])
    w.add_rope_freq_base(10000.0)
    w.add_rope_dimension_count(c["hidden_size"] // heads)
    w.add_vocab_size(c["vocab_size"])
    w.add_file_type(gguf.LlamaFileType.MOSTLY_F16)
    w.add_tokenizer_model("llama")
    w.add_token_list(["<unk>", "<s>", "</s>"] + [f"t{i}" for i in range(3, c["vocab_size"])])
    w.add_token_types([2, 3, 3] + [1] * (c["vocab_size"] - 3))
    w.add_token_scores([0.0] * c["vocab_size"])
    for name, a in tensors.items():
        w.add_tensor(name, np.ascontiguousarray(a, np.float16 if a.ndim == 2 else np.float32))
    w.write_header_to_file()
    w.write_kv_data_to_file()
    w.write_tensors_to_file()
    w.close()
    if kind != "F16":
        subprocess.run(
            [os.environ.get("LLAMA_QUANTIZE", "llama-quantize"), first, path, kind, "1"],
            check=True,
            capture_output=True,
        )
        os.remove(first)
    return path


def edited_gguf(path, source, name, change):
    """A copy, after `change` has altered one tensor's bytes, which it gets as [blocks, bytes of a block]."""
    shutil.copy(source, path)
    tensor = next(t for t in gguf.GGUFReader(path, "r+").tensors if t.name == name)
    change(tensor.data.reshape(-1, gguf.GGML_QUANT_SIZES[tensor.tensor_type][1]))
    tensor.data.flush()
    return path


def to_fp8(path, source):
    from transformers.integrations.finegrained_fp8 import Fp8Quantize

    config = transformers.FineGrainedFP8Config(weight_block_size=(128, 128), modules_to_not_convert=["lm_head"])
    tensors = weights(source)
    tensors |= Fp8Quantize(types.SimpleNamespace(quantization_config=config)).convert(
        {k: v for k, v in tensors.items() if k.endswith("_proj.weight")}
    )
    return _save(path, source, tensors, quantization_config=config.to_dict())


def to_compressed(path, source, preset, group=None):
    """compressed-tensors, with scales from each group's least and greatest value."""
    from compressed_tensors import ModelCompressor
    from compressed_tensors.quantization import QuantizationConfig, apply_quantization_config, preset_name_to_scheme
    from compressed_tensors.quantization.utils import calculate_qparams, generate_gparam

    model, scheme = _model(source), copy.deepcopy(preset_name_to_scheme(preset, ["Linear"]))
    if group:
        scheme.weights.group_size = group
    apply_quantization_config(model, QuantizationConfig(config_groups={"group_0": scheme}, ignore=["lm_head"]))
    for _, m in _linears(model):
        w, overall = m.weight.data, None
        groups = w.reshape(len(w), -1, scheme.weights.group_size or w.shape[1])
        if hasattr(m, "weight_global_scale"):
            overall = m.weight_global_scale.data = generate_gparam(w.min().float(), w.max().float())
        scale, zero = calculate_qparams(groups.amin(-1), groups.amax(-1), scheme.weights, overall)
        m.weight_scale.data.copy_(scale)
        if hasattr(m, "weight_zero_point"):
            m.weight_zero_point.data.copy_(zero)
    compressor = ModelCompressor.from_pretrained_model(model)
    compressor.compress_model(model)
    compressor.update_config(_save(path, source, dict(model.state_dict())))
    return path


def to_gptq(path, source, group, sym, desc_act):
    """AutoGPTQ's whole algorithm, which moves weights by more than half a step, and its packing."""
    _bare_package("auto_gptq")
    from auto_gptq.nn_modules.qlinear.qlinear_cuda import QuantLinear
    from auto_gptq.quantization import GPTQ

    torch.manual_seed(1)
    model = _model(source, torch.float16)
    for name, m in _linears(model):
        gptq = GPTQ(m)
        gptq.quantizer.configure(4, perchannel=True, sym=sym)
        gptq.add_batch(_calibration(m.in_features), None)
        with mock.patch("torch.cuda.synchronize"):
            scale, zero, g_idx = gptq.fasterquant(group_size=group, actorder=desc_act)
        packed = QuantLinear(4, group, m.in_features, m.out_features, m.bias is not None)
        packed.pack(m, scale, zero, g_idx)
        model.set_submodule(name, packed)
    config = {
        "quant_method": "gptq",
        "checkpoint_format": "gptq",
        "bits": 4,
        "group_size": group,
        "sym": sym,
        "desc_act": desc_act,
        "damp_percent": 0.01,
    }
    return _save(path, source, dict(model.state_dict()), quantization_config=config, dtype="float16")


def to_awq(path, source, group, rescale=False):
    """AutoAWQ's rounding and packing. `rescale` first moves channel scales between neighbours, as its search does."""
    _bare_package("awq")
    for unused in "awq.utils.calib_data", "awq.quantize.scale":
        sys.modules[unused] = mock.MagicMock()
    from awq.modules.linear.gemm import WQLinear_GEMM
    from awq.quantize.quantizer import AwqQuantizer

    torch.manual_seed(2)
    model = _model(source, torch.float32)
    ids = torch.arange(16)[None]
    before = model(ids).logits
    for layer in model.model.layers if rescale else []:
        attention, mlp = layer.self_attn, layer.mlp
        for first, readers in [
            (layer.input_layernorm, [attention.q_proj, attention.k_proj, attention.v_proj]),
            (layer.post_attention_layernorm, [mlp.gate_proj, mlp.up_proj]),
            (mlp.up_proj, [mlp.down_proj]),
        ]:
            s = (0.3 * torch.randn(len(first.weight))).exp()
            first.weight.data /= s if first.weight.ndim == 1 else s[:, None]
            for reader in readers:
                reader.weight.data *= s
    torch.testing.assert_close(model(ids).logits, before)
    settings = types.SimpleNamespace(group_size=group, zero_point=True, w_bit=4)
    for name, m in _linears(model.half()):
        m.weight.data, scales, zeros = AwqQuantizer.pseudo_quantize_tensor(settings, m.weight.data)
        model.set_submodule(
            name, WQLinear_GEMM.from_linear(m, 4, group, scales=scales.t().contiguous(), zeros=zeros.t().contiguous())
        )
    config = {
        "quant_method": "awq",
        "bits": 4,
        "group_size": group,
        "zero_point": True,
        "version": "gemm",
        "modules_to_not_convert": None,
    }
    return _save(path, source, dict(model.state_dict()), quantization_config=config, dtype="float16")


def to_nf4(path, source, nested):
    config = transformers.BitsAndBytesConfig(
        load_in_4bit=True, bnb_4bit_quant_type="nf4", bnb_4bit_use_double_quant=nested
    )
    _model(source, quantization_config=config, device_map="cpu").save_pretrained(path)
    return path


def to_modelslim(path, source, dtype):
    """msModelSlim's static W8A8. Unless `dtype` is bfloat16, it stores deq_scale as int64."""
    from msmodelslim.core.quant_service.modelslim_v1.save.ascendv1 import AscendV1Config, AscendV1Saver
    from msmodelslim.core.quant_service.modelslim_v1.save.interface import AscendV1GlobalModelDtypeInterface
    from msmodelslim.core.quantizer.linear import LinearQConfig, LinearQuantizer
    from msmodelslim.model import IModel

    class Adapter(IModel, AscendV1GlobalModelDtypeInterface):
        model_type, model_path, trust_remote_code = "tiny", Path(source), False

        def get_global_model_torch_dtype(self):
            return dtype

    torch.manual_seed(3)
    model = _model(source, dtype)
    config = LinearQConfig(
        act={"dtype": "int8", "scope": "per_tensor", "symmetric": False, "method": "minmax"},
        weight={"dtype": "int8", "scope": "per_channel", "symmetric": True, "method": "minmax"},
    )
    for name, m in _linears(model):
        quantizer = LinearQuantizer(config)
        quantizer.setup(m)
        quantizer((_calibration(m.in_features) + 1).to(dtype))
        model.set_submodule(name, quantizer.deploy())
    if model.config.tie_word_embeddings:
        del model.lm_head
    Path(path).mkdir(parents=True, mode=0o750)
    AscendV1Saver(model, AscendV1Config(save_directory=path, part_file_size=0), Adapter()).post_run()
    Path(path, "config.json").write_text(
        json.dumps(_config(path) | {"dtype": str(dtype).removeprefix("torch.")}, indent=2) + "\n"
    )
    return path


_DCP = """
import json, sys, torch, torch.distributed as dist, torch.distributed.checkpoint as dcp
from safetensors.torch import load_file
from torch.distributed.tensor import DTensor, Shard, init_device_mesh
rank, store, source, jobs = int(sys.argv[1]), sys.argv[2], sys.argv[3], json.loads(sys.argv[4])
dist.init_process_group("gloo", init_method="file://" + store, rank=rank, world_size=2)
mesh = init_device_mesh("cpu", (2,))
for path, (key, taken) in jobs.items():
    state = {}
    for name, w in load_file(source + "/model.safetensors").items():
        axis = int(name.endswith(("o_proj.weight", "down_proj.weight")))
        chunk = w.chunk(2, axis)[taken[rank] if name == key else rank].contiguous().clone()
        state[name] = DTensor.from_local(chunk, mesh, [Shard(axis)], shape=w.shape, stride=w.stride())
        if "norm" in name:
            state[name] = w.clone()
    dcp.save(state, checkpoint_id=path)
dist.destroy_process_group()
"""


def to_dcp(source, jobs):
    """Two gloo ranks, cut as by tensor parallelism. A job is path: (key, the chunk of it that each rank saves)."""
    with tempfile.TemporaryDirectory() as folder:
        env = os.environ | {"GLOO_SOCKET_IFNAME": "lo"}
        ranks = [
            subprocess.Popen([sys.executable, "-c", _DCP, r, folder + "/store", source, json.dumps(jobs)], env=env)
            for r in "01"
        ]
        assert [rank.wait() for rank in ranks] == [0, 0]


_CKPT = """
import json, sys, numpy as np, mindspore as ms
for path, arrays in json.loads(sys.argv[1]).items():
    named = [{"name": k, "data": ms.Tensor(v, ms.bfloat16)} for k, v in np.load(arrays).items()]
    ms.save_checkpoint(named, path, crc_check=True)
"""


def to_ckpt(jobs):
    """MindSpore runs in a Python of its own, since it needs NumPy 1. A job is path: tensors."""
    with tempfile.TemporaryDirectory() as folder:
        arrays = {path: f"{folder}/{n}.npz" for n, path in enumerate(jobs)}
        for path, tensors in jobs.items():
            Path(path).parent.mkdir(parents=True, exist_ok=True)
            np.savez(arrays[path], **{k: v.float().numpy() for k, v in tensors.items()})
        subprocess.run(
            [os.environ.get("MINDSPORE_PYTHON", sys.executable), "-c", _CKPT, json.dumps(arrays)], check=True
        )


def to_port(path, source, table):
    """`table` maps each new key to (the old keys, to be joined along axis 0; whether the result is transposed)."""
    old, new = weights(source), {}
    for key, (parts, transposed) in table.items():
        joined = torch.cat([old.pop(part) for part in parts])
        new[key] = (joined.T if transposed else joined).contiguous()
    assert not old
    Path(path).mkdir(parents=True)
    save_file(new, f"{path}/weights.safetensors", {"format": "pt"})
    return path
