"""The suite of published models. Trained weights have outliers that random ones lack."""

import torch
from transformers import GPT2LMHeadModel, GPT2Tokenizer, ResNetForImageClassification

from bench.accuracy.dumps import wrong_kernels as wrong
from bench.accuracy.dumps.plan import Fault, KernelFault, Run, Suite, Workload

_TOKENS = 128
_PIXELS = 224
# From Lincoln's Gettysburg Address.
_TEXT = (
    "Four score and seven years ago our fathers brought forth on this continent, a new nation, conceived in Liberty, "
    "and dedicated to the proposition that all men are created equal. Now we are engaged in a great civil war, testing "
    "whether that nation, or any nation so conceived and so dedicated, can long endure. We are met on a great "
    "battle-field of that war. We have come to dedicate a portion of that field, as a final resting place for those "
    "who here gave their lives that that nation might live. It is altogether fitting and proper that we should do "
    "this. But, in a larger sense, we can not dedicate, we can not consecrate, we can not hallow this ground. The "
    "brave men, living and dead, who struggled here, have consecrated it, far above our poor power to add or detract."
)


def distilgpt2(variation: str) -> Workload:
    name = "distilbert/distilgpt2"
    tokens = GPT2Tokenizer.from_pretrained(name)(_TEXT, return_tensors="pt").input_ids
    model = GPT2LMHeadModel.from_pretrained(name, attn_implementation="eager", dtype=torch.float32)
    return Workload(model, {"input_ids": tokens[:, :_TOKENS], "use_cache": False}, tokens[:, 1 : _TOKENS + 1])


def resnet50(variation: str) -> Workload:
    # As in a photograph, each finer scale has less contrast, and the colours share most of it.
    image = torch.zeros(1, 3, _PIXELS, _PIXELS)
    for cells in (3, 7, 14, 28, 56):
        coarse = torch.randn(1, 1, cells, cells) + 0.4 * torch.randn(1, 3, cells, cells)
        image += torch.nn.functional.interpolate(coarse, size=_PIXELS, mode="bicubic") * (2 / cells) ** 0.7
    model = ResNetForImageClassification.from_pretrained("microsoft/resnet-50", dtype=torch.float32)
    return Workload(model, {"pixel_values": image.clamp(-2.1, 2.6)}, torch.tensor([970]))


_GPT_BF16, _GPT_FP16 = Run(distilgpt2, "mix", "bf16"), Run(distilgpt2, "mix", "fp16")
_RESNET_BF16, _RESNET_FP16 = Run(resnet50, "mix", "bf16"), Run(resnet50, "mix", "fp16")
_STAGES = "resnet.encoder.stages"

_FAULTS = [
    Fault(
        "short-sum",
        _GPT_BF16,
        "A matrix product of block 1 misses the last 8 of its 768 terms.",
        "other",
        KernelFault(("addmm",), wrong.dropping_tail(1, 8), "transformer.h.1.mlp.c_fc"),
    ),
    Fault(
        "narrow-operands",
        _GPT_FP16,
        "A matrix product of block 2 rounds its operands to 4 mantissa bits.",
        "precision",
        KernelFault(("addmm",), wrong.rounding_operands(4), "transformer.h.2.attn.c_proj"),
    ),
    Fault(
        "variance-overflow",
        _GPT_FP16,
        "A layer norm of block 3 squares in float16, which the first token's outliers overflow.",
        "region",
        KernelFault(("native_layer_norm",), wrong.overflowing_variance, "transformer.h.3.ln_2"),
    ),
    Fault(
        "softmax-scale",
        _GPT_BF16,
        "The softmax of block 4 has a poor reciprocal, so that its rows sum to 0.97.",
        "scale",
        KernelFault(("_softmax",), wrong.scaled(0.97), "transformer.h.4.attn"),
    ),
    Fault(
        "last-tile",
        _GPT_BF16,
        "A matrix product of the last block leaves its last tile, 16 rows by 64 columns, zero.",
        "region",
        KernelFault(("addmm",), wrong.zeroed((slice(-16, None), slice(-64, None))), "transformer.h.5.mlp.c_fc"),
    ),
    Fault(
        "padding",
        _RESNET_FP16,
        "A convolution of the first stage pads with the edge's values instead of zeros.",
        "region",
        KernelFault(("convolution",), wrong.replicating_padding, f"{_STAGES}.0.layers.1.layer.1"),
    ),
    Fault(
        "norm-offset",
        _RESNET_BF16,
        "A batch norm of the second stage adds 0.06 to every element.",
        "offset",
        KernelFault(("native_batch_norm",), wrong.shifted(0.06), f"{_STAGES}.1.layers.2.layer.0"),
    ),
    Fault(
        "swapped-channels",
        _RESNET_BF16,
        "A convolution of the third stage swaps two of its 1024 output channels.",
        "permutation",
        KernelFault(("convolution",), wrong.swapped(1, 510, 511), f"{_STAGES}.2.layers.1.layer.2"),
    ),
    Fault(
        "stray-element",
        _RESNET_FP16,
        "A ReLU of the third stage writes 12 into one element.",
        "outliers",
        KernelFault(("relu",), wrong.with_outlier((0, 100, 6, 9), 12.0), f"{_STAGES}.2.layers.4.layer.1"),
    ),
    Fault(
        "short-sum",
        _RESNET_BF16,
        "A convolution of the last stage misses the last 8 of its 2048 input channels.",
        "other",
        KernelFault(("convolution",), wrong.dropping_tail(0, 8), f"{_STAGES}.3.layers.1.layer.0"),
    ),
]

SUITE = Suite(
    clean=[
        run
        for model in (distilgpt2, resnet50)
        for run in (
            Run(model, "mix", "bf16"),
            Run(model, "mix", "fp16"),
            Run(model, "L0", "bf16"),
            Run(model, "L0", "fp16"),
            Run(model, "L0", "bf16", backward=True),
        )
    ],
    faults=_FAULTS,
)
