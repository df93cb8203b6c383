"""Stand-ins for four fused operators of torch_npu, with their signatures and published definitions.

Like the real kernels, each computes in float32 and rounds its result once.
"""

import torch

OPERATORS = ("npu_rms_norm", "npu_swiglu", "npu_rotary_mul", "npu_fusion_attention")
_STATISTICS_WIDTH = 8  # The attention kernel repeats each row's maximum and sum to fill a 32-byte block.


def npu_rms_norm(self: torch.Tensor, gamma: torch.Tensor, epsilon: float = 1e-6) -> tuple[torch.Tensor, torch.Tensor]:
    """The result, and the reciprocal of each row's root mean square."""
    x = self.float()
    rstd = torch.rsqrt(x.square().mean(-1, keepdim=True) + epsilon)
    return (x * rstd * gamma.float()).to(self.dtype), rstd


def npu_swiglu(self: torch.Tensor, dim: int = -1) -> torch.Tensor:
    gate, up = self.float().chunk(2, dim)
    return (gate * torch.sigmoid(gate) * up).to(self.dtype)


def npu_rotary_mul(self: torch.Tensor, r1: torch.Tensor, r2: torch.Tensor, rotary_mode: str = "half") -> torch.Tensor:
    """`r1` holds the cosines and `r2` the sines."""
    x = self.float()
    if rotary_mode == "half":
        first, second = x.chunk(2, -1)
        rotated = torch.cat([-second, first], -1)
    else:
        rotated = torch.stack([-x[..., 1::2], x[..., ::2]], -1).flatten(-2)
    return (x * r1.float() + rotated * r2.float()).to(self.dtype)


def npu_fusion_attention(
    query: torch.Tensor,
    key: torch.Tensor,
    value: torch.Tensor,
    head_num: int,
    input_layout: str,
    pse: None = None,
    padding_mask: None = None,
    atten_mask: torch.Tensor | None = None,
    scale: float = 1.0,
    keep_prob: float = 1.0,
    pre_tockens: int = 2147483647,
    next_tockens: int = 2147483647,
    inner_precise: int = 0,
    prefix: None = None,
    actual_seq_qlen: None = None,
    actual_seq_kvlen: None = None,
    sparse_mode: int = 0,
    gen_mask_parallel: bool = True,
    sync: bool = False,
) -> tuple[torch.Tensor, torch.Tensor, torch.Tensor, torch.Tensor, int, int, int]:
    """The result, softmax_max, softmax_sum, an empty softmax_out, and dropout's seed, offset and element count.

    True in `atten_mask` hides a key, the opposite of PyTorch's convention.
    """
    if input_layout not in ("BNSD", "BSND") or keep_prob != 1.0 or sparse_mode != 0:
        raise NotImplementedError("the stand-in has only the layouts BNSD and BSND, no dropout and no sparse mode")
    heads = input_layout.index("N")
    q, k, v = (tensor.float().transpose(1, heads) for tensor in (query, key, value))
    k, v = (tensor.repeat_interleave(head_num // tensor.shape[1], 1) for tensor in (k, v))
    scores = q @ k.mT * scale
    if atten_mask is not None:
        scores = scores.masked_fill(atten_mask, -torch.inf)
    row_max = scores.amax(-1, keepdim=True)
    weights = (scores - row_max).exp()
    row_sum = weights.sum(-1, keepdim=True)
    result = (weights @ v / row_sum).transpose(1, heads).to(query.dtype).contiguous()
    softmax_max, softmax_sum = (row.repeat_interleave(_STATISTICS_WIDTH, -1) for row in (row_max, row_sum))
    return result, softmax_max, softmax_sum, query.new_empty(0), 0, 0, scores.numel()
