"""The suite of tiny models: many architectures, ways to run them, and harmless changes of structure."""

from dataclasses import replace

from bench.accuracy.dumps import wrong_kernels as wrong
from bench.accuracy.dumps import zoo_models as models
from bench.accuracy.dumps.decoder import VOCABULARY
from bench.accuracy.dumps.device import MATMULS
from bench.accuracy.dumps.plan import Fault, KernelFault, Run, Suite, Workload


def _load_wrong_weight(workload: Workload) -> None:
    attention = workload.model.decoder.block[1].layer[1].EncDecAttention
    attention.o.weight.copy_(attention.o.weight.T.clone())


def _change_tokens(workload: Workload) -> None:
    tokens = workload.inputs["input_ids"]
    tokens[1, -3:] = (tokens[1, -3:] + 1) % VOCABULARY


def _change_seed(workload: Workload) -> None:
    workload.seed += 1


_REROUTED = Run(models.mixtral, "mix", "bf16")
_NPU = Run(models.decoder, "mix", "bf16", "npu")
_THREE_STEPS = Run(models.decoder, "mix", "bf16", backward=True, steps=3)

_ARCHITECTURES = [
    Fault(
        "norm-offset",
        Run(models.vit, "L0", "fp16"),
        "A layer norm adds 0.02 to every element.",
        "offset",
        KernelFault(("native_layer_norm",), wrong.shifted(0.02), call=3),
    ),
    Fault(
        "swapped-heads",
        Run(models.t5, "mix", "bf16"),
        "The softmax of a cross-attention swaps two heads.",
        "permutation",
        KernelFault(("_softmax",), wrong.swapped(1, 1, 2), "decoder.block.0.layer.1.EncDecAttention"),
    ),
    Fault(
        "expert-scale",
        Run(models.mixtral, "mix", "fp16"),
        "The activation of one expert is 1.05 times too large.",
        "scale",
        KernelFault(("silu",), wrong.scaled(1.05), "model.layers.1.mlp", call=2),
    ),
    Fault(
        "short-sum",
        _REROUTED,
        "A projection misses the last 2 of its 64 terms, after rounding has flipped a route.",
        "other",
        KernelFault(("mm",), wrong.dropping_tail(0, 2), "model.layers.3.self_attn.o_proj"),
    ),
    Fault(
        "attention-scale",
        Run(models.llama, "mix", "bf16", "sdpa"),
        "A fused attention kernel multiplies its scores by 1.2 times the scale that it was given.",
        "other",
        KernelFault(
            ("_scaled_dot_product_flash_attention_for_cpu",), wrong.with_argument("scale", lambda s: 1.2 * s), call=1
        ),
    ),
    Fault(
        "last-rows",
        Run(models.llama, "L1", "fp16", "sdpa"),
        "A fused attention kernel leaves the last two tokens zero.",
        "region",
        KernelFault(
            ("_scaled_dot_product_flash_attention_for_cpu",), wrong.zeroed((..., slice(-2, None), slice(None))), call=2
        ),
    ),
    Fault(
        "padding",
        Run(models.mobilenet, "mix", "bf16"),
        "A depthwise convolution pads with the edge's values instead of zeros.",
        "region",
        KernelFault(("convolution",), wrong.replicating_padding, "features.2.depthwise"),
    ),
    Fault(
        "norm-epsilon",
        Run(models.mobilenet, "L1", "fp32-noise"),
        "A group norm uses an epsilon of 1e-3 instead of the 1e-5 that it was given.",
        "other",
        KernelFault(("native_group_norm",), wrong.with_argument(7, lambda _: 1e-3), "features.3.project"),
    ),
    Fault(
        "transposed",
        Run(models.convnext, "L0", "fp16"),
        "A depthwise convolution swaps height and width.",
        "transpose",
        KernelFault(("convolution",), wrong.transposed(), "convnext.encoder.stages.1.layers.0"),
    ),
]

_TRAINING = [
    Fault(
        "norm-scale",
        Run(models.training_cnn, "mix", "bf16", backward=True),
        "A batch norm in training mode gives 1.04 times its result.",
        "scale",
        KernelFault(("native_batch_norm",), wrong.scaled(1.04), "features.1"),
    ),
    Fault(
        "weight-gradient",
        Run(models.training_cnn, "L0", "fp32-noise", backward=True),
        "A convolution's weight gradient has its height and width swapped.",
        "transpose",
        KernelFault(("convolution_backward",), wrong.transposed(output=1), call=1),
    ),
    Fault(
        "silu-gradient",
        Run(models.llama, "mix", "bf16", backward=True),
        "The backward kernel of a SiLU gives 1.08 times the gradient.",
        "scale",
        KernelFault(("silu_backward",), wrong.scaled(1.08), call=1),
    ),
    Fault(
        "stray-element",
        Run(models.vit, "mix", "autocast-bf16", backward=True),
        "Under autocast, a linear layer writes 9 into one element.",
        "outliers",
        KernelFault(("addmm",), wrong.with_outlier((20, 7), 9.0), call=10),
    ),
    Fault(
        "from-step-1",
        _THREE_STEPS,
        "From step 1 on, one projection gives 1.05 times its result.",
        "scale",
        KernelFault(("mm",), wrong.scaled(1.05), "layers.1.mlp.down_proj", first_step=1),
    ),
    Fault(
        "softmax-gradient",
        Run(models.decoder, "mix", "fp16", "checkpoint", backward=True),
        "With recomputation in the target only, the backward kernel of a softmax gives 0.95 times the gradient.",
        "scale",
        KernelFault(("_softmax_backward_data",), wrong.scaled(0.95), call=1),
    ),
]

_EVERYWHERE = [
    Fault(
        "tanh-gelu",
        Run(models.vit, "mix", "fp32-noise"),
        "Every GELU uses the tanh approximation instead of erf.",
        "other",
        KernelFault(("gelu",), wrong.with_argument("approximate", lambda _: "tanh"), call=None),
    ),
    Fault(
        "sigmoid-gelu",
        Run(models.vit, "L0", "fp16"),
        "Every GELU is x * sigmoid(1.702 x).",
        "other",
        KernelFault(("gelu",), lambda _, x: x * (1.702 * x).sigmoid(), call=None),
    ),
    *(
        Fault(
            "tf32",
            run,
            "Every matrix product rounds its operands to 10 mantissa bits, as TF32 does.",
            "precision",
            KernelFault(MATMULS, wrong.rounding_operands(10), call=None),
        )
        for run in (Run(models.vit, "mix", "fp32-noise"), Run(models.decoder, "L1", "fp32-noise"))
    ),
]

_STRUCTURE_AND_DATA = [
    Fault(
        "key-scale",
        Run(models.decoder, "L1", "bf16", "reordered"),
        "With v, k and q computed in that order, a key projection gives 1.05 times its result.",
        "scale",
        KernelFault(("mm",), wrong.scaled(1.05), "layers.1.attn.k_proj"),
    ),
    Fault(
        "nan",
        Run(models.empty_buffers, "mix", "fp16"),
        "After uninitialised buffers that hold harmless NaNs, a projection writes a NaN.",
        "nonfinite",
        KernelFault(("mm",), wrong.with_outlier((30, 5), float("nan")), "layers.1.mlp.up_proj"),
    ),
    Fault("seed", Run(models.vit_dropout, "mix", "fp32-noise"), "Dropout has another seed.", "other", _change_seed),
    Fault("seed", Run(models.vit_dropout, "L0", "bf16"), "Dropout has another seed.", "other", _change_seed),
    Fault("weight", Run(models.t5, "L0", "fp16"), "A weight was loaded transposed.", "parameter", _load_wrong_weight),
    Fault("tokens", Run(models.llama, "L1", "bf16"), "Three token ids differ.", "input", _change_tokens),
]

_FUSED = [
    Fault(
        "rms-norm",
        _NPU,
        "npu_rms_norm divides its sum of 64 squares by a padded width of 72.",
        "scale",
        KernelFault(("npu_rms_norm",), wrong.scaled((72 / 64) ** 0.5), "layers.1.mlp_norm"),
    ),
    Fault(
        "swiglu",
        replace(_NPU, level="L1"),
        "npu_swiglu leaves its last 4 channels zero.",
        "region",
        KernelFault(("npu_swiglu",), wrong.zeroed((..., slice(-4, None))), "layers.2.mlp"),
    ),
    Fault(
        "rotary",
        replace(_NPU, background="fp16", variation="npu-bsnd"),
        "npu_rotary_mul rotates neighbouring channels of a key, where it should pair the two halves.",
        "other",
        KernelFault(
            ("npu_rotary_mul",), wrong.with_argument("rotary_mode", lambda _: "interleave"), "layers.1.attn", call=1
        ),
    ),
    Fault(
        "attention",
        _NPU,
        "npu_fusion_attention lets each token see the next one.",
        "other",
        KernelFault(("npu_fusion_attention",), wrong.with_argument("atten_mask", lambda m: m.triu(2)), "layers.2.attn"),
    ),
]

_FAULTS = [*_ARCHITECTURES, *_TRAINING, *_EVERYWHERE, *_STRUCTURE_AND_DATA, *_FUSED]
_FURTHER_CLEAN = [
    replace(_REROUTED, level="L0"),
    replace(_REROUTED, level="L1"),
    replace(_NPU, level="L0"),
    replace(_NPU, background="fp32-noise"),
    replace(_THREE_STEPS, level="L0"),
    Run(models.t5, "L0", "bf16", backward=True),
    Run(models.llama, "L0", "bf16", "sdpa", backward=True),
    Run(models.convnext, "mix", "bf16", backward=True),
    Run(models.training_cnn, "L1", "fp16", backward=True),
    Run(models.decoder, "L0", "bf16", "reentrant", backward=True),
    Run(models.decoder, "mix", "fp32-noise", "reordered"),
    Run(models.empty_buffers, "L0", "bf16"),
]

# Every twin is a clean case, so that a tool cannot score by blaming a background.
SUITE = Suite(
    clean=[*dict.fromkeys(fault.run for fault in _FAULTS), *_FURTHER_CLEAN], faults=_FAULTS, rerouted=_REROUTED
)
