# mypy: allow-subclassing-any
"""Tiny models with random weights, and their inputs. Each function's name begins the names of its cases."""

from typing import Any

import torch
from torch import nn
from transformers import (
    ConvNextForImageClassification,
    LlamaForCausalLM,
    MixtralForCausalLM,
    T5ForConditionalGeneration,
    ViTForImageClassification,
)

from bench.accuracy.dumps.decoder import VOCABULARY, Decoder
from bench.accuracy.dumps.plan import Workload

_BATCH, _TOKENS, _PIXELS, _CLASSES = 2, 24, 32, 10
# The usual initial range of 0.02 suits wide models. In these, it would leave every branch near zero.
_TRANSFORMER = {"hidden_size": 64, "num_hidden_layers": 3, "num_attention_heads": 4, "initializer_range": 0.12}
_GROUPED_QUERY = {**_TRANSFORMER, "num_key_value_heads": 2, "vocab_size": VOCABULARY, "use_cache": False}


def _from_config(model_class: Any, attention: str = "eager", **config: Any) -> nn.Module:
    return model_class(model_class.config_class(attn_implementation=attention, **config)).eval()


def _with_varied_vectors(model: nn.Module) -> nn.Module:
    """Gains of one and biases of zero would hide a kernel's, or a replay's, misuse of them."""
    for parameter in model.parameters():
        if parameter.dim() == 1:
            parameter.data += 0.1 * torch.randn_like(parameter)
    return model


def _on_text(model: nn.Module, **inputs: Any) -> Workload:
    tokens, labels = torch.randint(VOCABULARY, (2, _BATCH, _TOKENS))
    return Workload(_with_varied_vectors(model), {"input_ids": tokens, **inputs}, labels)


def _on_images(model: nn.Module, batch: int = _BATCH) -> Workload:
    images = torch.randn(batch, 3, _PIXELS, _PIXELS)
    return Workload(_with_varied_vectors(model), {"pixel_values": images}, torch.randint(_CLASSES, (batch,)))


def _vit(dropout: float) -> nn.Module:
    shape = {"image_size": _PIXELS, "patch_size": 8, "intermediate_size": 128, "num_labels": _CLASSES}
    return _from_config(ViTForImageClassification, "eager", hidden_dropout_prob=dropout, **shape, **_TRANSFORMER)


def vit(variation: str) -> Workload:
    return _on_images(_vit(dropout=0.0))


def vit_dropout(variation: str) -> Workload:
    return _on_images(_vit(dropout=0.1).train())


def t5(variation: str) -> Workload:
    shape = {"d_model": 64, "d_kv": 16, "d_ff": 128, "num_layers": 2, "num_heads": 4, "vocab_size": VOCABULARY}
    model = _from_config(T5ForConditionalGeneration, "eager", feed_forward_proj="gated-gelu", use_cache=False, **shape)
    unpadded = torch.arange(_TOKENS) < torch.tensor([[_TOKENS], [_TOKENS - 5]])
    reply = torch.randint(VOCABULARY, (_BATCH, _TOKENS // 2))
    workload = _on_text(model, attention_mask=unpadded.long(), decoder_input_ids=reply)
    workload.labels = reply.roll(-1, dims=1)
    return workload


def mixtral(variation: str) -> Workload:
    experts = {"num_local_experts": 8, "num_experts_per_tok": 2, "experts_implementation": "eager"}
    shape = {**_GROUPED_QUERY, "intermediate_size": 48, "num_hidden_layers": 4}
    return _on_text(_from_config(MixtralForCausalLM, "eager", **experts, **shape))


def llama(variation: str) -> Workload:
    """The variation is the implementation of attention."""
    return _on_text(_from_config(LlamaForCausalLM, variation or "eager", intermediate_size=112, **_GROUPED_QUERY))


def decoder(variation: str) -> Workload:
    return _on_text(Decoder(variation, _TOKENS))


def empty_buffers(variation: str) -> Workload:
    """The decoder, with a key-value cache and an `out` tensor that begin as uninitialised memory."""
    return _on_text(Decoder(variation, _TOKENS, cached=True))


def convnext(variation: str) -> Workload:
    shape = {"num_stages": 2, "hidden_sizes": [16, 32], "depths": [2, 2], "num_labels": _CLASSES}
    scales = {"initializer_range": 0.12, "layer_scale_init_value": 0.5}
    return _on_images(_from_config(ConvNextForImageClassification, "eager", **shape, **scales))


class Classifier(nn.Module):
    def __init__(self, width: int, *layers: nn.Module) -> None:
        super().__init__()
        self.features = nn.Sequential(*layers)
        self.pool = nn.AdaptiveAvgPool2d(1)
        self.head = nn.Linear(width, _CLASSES)

    def forward(self, pixel_values: torch.Tensor) -> torch.Tensor:
        return self.head(self.pool(self.features(pixel_values)).flatten(1))


class InvertedResidual(nn.Module):
    def __init__(self, width: int) -> None:
        super().__init__()
        wide = 3 * width
        self.expand = nn.Sequential(nn.Conv2d(width, wide, 1), nn.GroupNorm(4, wide), nn.Hardswish())
        depthwise = nn.Conv2d(wide, wide, 5, padding=2, groups=wide)
        self.depthwise = nn.Sequential(depthwise, nn.GroupNorm(4, wide), nn.Hardswish())
        self.gate = nn.Sequential(nn.AdaptiveAvgPool2d(1), nn.Conv2d(wide, wide, 1), nn.Hardsigmoid())
        self.project = nn.Sequential(nn.Conv2d(wide, width, 1), nn.GroupNorm(4, width))

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        wide = self.depthwise(self.expand(x))
        return x + self.project(wide * self.gate(wide))


def mobilenet(variation: str) -> Workload:
    stem = nn.Conv2d(3, 16, 3, stride=2, padding=1)
    return _on_images(Classifier(16, stem, *(InvertedResidual(16) for _ in range(3))))


def training_cnn(variation: str) -> Workload:
    stages = (
        nn.Sequential(nn.Conv2d(narrow, wide, 3, padding=1), nn.BatchNorm2d(wide), nn.ReLU(), nn.MaxPool2d(2))
        for narrow, wide in ((3, 8), (8, 16), (16, 32))
    )
    return _on_images(Classifier(32, *stages).train(), batch=4)
