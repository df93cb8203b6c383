"""Collects cases, and checks each label by decoding the written files without opdiff or the code that wrote them."""

import json
import re
from pathlib import Path

import gguf
import ml_dtypes
import numpy as np
import safetensors
from packing import pack

DTYPES = {
    "F32": "f4",
    "F16": "f2",
    "BF16": ml_dtypes.bfloat16,
    "F8_E4M3": ml_dtypes.float8_e4m3fn,
    "I8": "i1",
    "U8": "u1",
    "I32": "i4",
    "I64": "i8",
}
E2M1 = np.array([0, 0.5, 1, 1.5, 2, 3, 4, 6, -0.0, -0.5, -1, -1.5, -2, -3, -4, -6])
GGUF_NAMES = {
    "token_embd": "model.embed_tokens", "output_norm": "model.norm", "output": "lm_head",
    "attn_norm": "input_layernorm", "ffn_norm": "post_attention_layernorm", "attn_q": "self_attn.q_proj",
    "attn_k": "self_attn.k_proj", "attn_v": "self_attn.v_proj", "attn_output": "self_attn.o_proj",
    "ffn_gate": "mlp.gate_proj", "ffn_up": "mlp.up_proj", "ffn_down": "mlp.down_proj",
}  # fmt: skip


def nibbles(a):
    """Unpacks the last axis, lowest bits first."""
    b = np.ascontiguousarray(a).view(np.uint8)
    return np.stack([b & 15, b >> 4], -1).reshape(*b.shape[:-1], -1).astype(int)


def spread(scale, like):
    return np.kron(scale, np.ones((like.shape[0] // scale.shape[0], like.shape[1] // scale.shape[1])))


def read_safetensors(folder):
    t = {}
    for key, entry in safetensors.deserialize(next(Path(folder).glob("*.safetensors")).read_bytes()):
        a = np.frombuffer(entry["data"], DTYPES[entry["dtype"]]).reshape(entry["shape"])
        t[key] = a if a.dtype.kind in "iu" else a.astype(np.float64)
    for module in {key[: key.index("_proj.") + 6] for key in t if "_proj." in key}:
        m = {key.removeprefix(module): t.pop(key) for key in list(t) if key.startswith(module)}
        if "g_idx" in m:
            w = ((nibbles(m["qweight"].T).T - nibbles(m["qzeros"])[m["g_idx"]] - 1) * m["scales"][m["g_idx"]]).T
        elif "qweight" in m:
            q, z = (
                nibbles(a).reshape(len(a), -1, 8)[..., [0, 4, 1, 5, 2, 6, 3, 7]].reshape(len(a), -1)
                for a in (m["qweight"], m["qzeros"])
            )
            w = ((q - spread(z, q)) * spread(m["scales"], q)).T
        elif "weight_shape" in m:
            q = nibbles(m["weight_packed"])
            w = (q - (spread(nibbles(m["weight_zero_point"].T).T, q) if "weight_zero_point" in m else 8)) * spread(
                m["weight_scale"], q
            )
        elif "weight_packed" in m:
            q, scale = E2M1[nibbles(m["weight_packed"])], m["weight_scale"]
            w = q * spread(
                scale / m["weight_global_scale"] if "weight_global_scale" in m else 2.0 ** (scale.astype(int) - 127), q
            )
        elif "weight.absmax" in m:
            state, top = json.loads(m["weight.quant_state.bitsandbytes__nf4"].tobytes()), m["weight.absmax"]
            if "nested_offset" in state:
                top = (
                    m["weight.nested_quant_map"][top]
                    * m["weight.nested_absmax"].repeat(state["nested_blocksize"])[: len(top)]
                    + state["nested_offset"]
                )
            w = (m["weight.quant_map"][nibbles(m["weight"])[:, ::-1].ravel()] * top.repeat(state["blocksize"])).reshape(
                state["shape"]
            )
        elif "deq_scale" in m:
            scale = (
                m["deq_scale"].astype(np.int32).view(np.float32) if m["deq_scale"].dtype == np.int64 else m["deq_scale"]
            )
            w = m["weight"] * (scale / m["input_scale"])[:, None]
        else:
            w = m["weight"] * spread(m.get("weight_scale", m.get("weight_scale_inv", np.ones((1, 1)))), m["weight"])
        t[module + "weight"] = w
        if "bias" in m:
            t[module + "bias"] = m["bias"]
    return t


def read_gguf(path):
    reader, t = gguf.GGUFReader(path), {}
    for tensor in reader.tensors:
        *block, name, kind = tensor.name.split(".")
        a = gguf.quants.dequantize(tensor.data, tensor.tensor_type)
        if reader.fields["general.architecture"].contents() == "llama" and name in ("attn_q", "attn_k"):
            size, j = reader.fields["llama.rope.dimension_count"].contents(), np.arange(len(a))
            a = a[np.argsort(j // size * size + j % 2 * (size // 2) + j % size // 2)]
        t[(f"model.layers.{block[1]}." if block else "") + f"{GGUF_NAMES[name]}.{kind}"] = a
    return t


def read_dcp(path):
    import torch
    import torch.distributed.checkpoint as dcp

    entries = dcp.FileSystemReader(path).read_metadata().state_dict_metadata
    assert max(len(entry.chunks) for entry in entries.values()) == 2
    state = {key: torch.empty(entry.size, dtype=entry.properties.dtype) for key, entry in entries.items()}
    dcp.load(state, checkpoint_id=path, no_dist=True)
    return {key: value.double().numpy() for key, value in state.items()}


def fields(data):
    """The (number, value) pairs of a protobuf message."""
    at = 0

    def varint():
        nonlocal at
        value = shift = 0
        while True:
            value, shift, at = value | (data[at] & 127) << shift, shift + 7, at + 1
            if data[at - 1] < 128:
                return value

    while at < len(data):
        tag, value = varint(), varint()
        if tag & 7 == 2:
            value, at = data[at : at + value], at + value
        yield tag >> 3, value


def read_ckpt(path):
    t = {}
    for _, entry in fields(Path(path).read_bytes()[:-17]):
        entry = dict(fields(entry))
        tensor = list(fields(entry[2]))
        assert dict(tensor)[2] == b"BFloat16"
        key = re.sub(r"(gamma|embedding_table)$", "weight", entry[1].decode())
        t[key] = (
            np.frombuffer(dict(tensor)[3], ml_dtypes.bfloat16)
            .reshape([v for n, v in tensor if n == 1])
            .astype(np.float64)
        )
    return t


def read(path):
    reader = (
        read_gguf
        if path.endswith(".gguf")
        else read_ckpt
        if path.endswith(".ckpt")
        else read_dcp
        if Path(path, ".metadata").exists()
        else read_safetensors
    )
    return reader(path)


def culprit(key):
    """Matches a layer's tensor by the name of either side."""
    layer, name, kind = re.fullmatch(r"model\.layers\.(\d+)\.(.*)\.(weight|bias)", key).groups()
    other = next(short for short, long in GGUF_NAMES.items() if long == name)
    return rf"(layers\.{layer}\.{re.escape(name)}|blk\.{layer}\.{other})" + (
        r"\.bias" if kind == "bias" else r"\b(?!\.bias)"
    )


class Corpus:
    def __init__(self):
        self.cases, self.rows = [], []

    def add(self, target, golden, limit, why, wrong=(), table=None):
        """Only the golden's keys in `wrong` may be over `limit`, and they must be twice as far off as any other."""
        got, want = read(target), read(golden)
        patterns = [culprit(key) for key in wrong]
        for key, (parts, transposed) in (table or {}).items():
            a = got.pop(key)
            got |= dict(
                zip(
                    parts,
                    np.split(a.T if transposed else a, np.cumsum([len(want[p]) for p in parts])[:-1]),
                    strict=False,
                )
            )
            patterns = [
                "|".join([re.escape(key), *map(culprit, parts)]) if w in parts else p
                for w, p in zip(wrong, patterns, strict=False)
            ]
        assert got.keys() == want.keys(), (target, got.keys() ^ want.keys())
        errors = {key: np.linalg.norm(got[key] - w) / np.linalg.norm(w) for key, w in want.items()}
        rest = max(error for key, error in errors.items() if key not in wrong)
        assert rest <= limit and all(errors[key] > max(limit, 2 * rest) for key in wrong), (target, errors)
        verdicts = ["different"] if wrong else ["identical", "rounding"]
        self.record(target, golden, verdicts, patterns, why, rest, [errors[key] for key in wrong])

    def add_rescaled(self, target, golden, limit, why):
        """For a model whose channels were rescaled: the scales are undone first."""
        got, want = read(target), read(golden)
        for p in {key[: key.index("mlp.")] for key in want if "mlp." in key}:
            for norm, readers in (
                ("input_layernorm", ["self_attn.q", "self_attn.k", "self_attn.v"]),
                ("post_attention_layernorm", ["mlp.gate", "mlp.up"]),
            ):
                s = want[f"{p}{norm}.weight"] / got[f"{p}{norm}.weight"]
                got[f"{p}{norm}.weight"] *= s
                for reader in readers:
                    got[f"{p}{reader}_proj.weight"] /= s
            s = np.linalg.norm(want[p + "mlp.up_proj.weight"], axis=1) / np.linalg.norm(
                got[p + "mlp.up_proj.weight"], axis=1
            )
            got[p + "mlp.up_proj.weight"] *= s[:, None]
            got[p + "mlp.down_proj.weight"] /= s
        rest = max(np.linalg.norm(got[key] - w) / np.linalg.norm(w) for key, w in want.items())
        assert rest <= limit, (target, rest)
        self.record(target, golden, ["rounding", "incomplete"], [], why, rest, [])

    def record(self, target, golden, verdicts, patterns, why, rest, errors):
        name = target.removesuffix(".gguf").removesuffix(".ckpt")
        self.cases.append(
            {"name": name, "args": [target, golden], "verdicts": verdicts, "culprits": patterns, "why": why}
        )
        self.rows.append(f"{name},{rest:.3g},{' '.join(f'{error:.3g}' for error in errors)}\n")
        print(self.rows[-1], end="", flush=True)

    def write(self, out):
        """Packs the current folder."""
        pack(self.cases, out)
        (out / "errors.csv").write_text("case,worst_healthy_tensor,culprits\n" + "".join(self.rows))
