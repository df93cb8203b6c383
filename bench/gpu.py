"""Run models on a CUDA device against the CPU, healthy and with a fault, and score opdiff.compare_models.

    python -m bench.gpu [--case REGEX] [--show]

It needs the opdiff package, a PyTorch with CUDA, and transformers. The weights are random, so nothing is downloaded.
"""

import argparse
import copy
import itertools
import re
import sys
import tempfile
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from functools import partial
from typing import Any

import torch
import transformers  # type: ignore[import-not-found]
from torch.nn.attention import SDPBackend, sdpa_kernel

import opdiff

# Whether a case came out right, and the diagnosis.
Outcome = tuple[bool, opdiff.Result | None]


@dataclass(frozen=True)
class Subject:
    make: Callable[[], torch.nn.Module]
    inputs: Callable[[], torch.Tensor]
    faulty_module: str


@dataclass(frozen=True)
class Form:
    dtype: torch.dtype = torch.float32
    tf32: bool = False
    flash: bool = False
    precision: str | None = None  # What the user tells opdiff.


def _tokens() -> torch.Tensor:
    return torch.randint(1000, (2, 128))


def _gpt2() -> torch.nn.Module:
    sizes = {"n_embd": 256, "n_layer": 4, "n_head": 4, "vocab_size": 1000}
    return transformers.GPT2LMHeadModel(transformers.GPT2Config(**sizes, use_cache=False))


def _llama() -> torch.nn.Module:
    sizes = {"hidden_size": 256, "intermediate_size": 688, "num_hidden_layers": 4, "vocab_size": 1000}
    heads = {"num_attention_heads": 4, "num_key_value_heads": 2}
    return transformers.LlamaForCausalLM(transformers.LlamaConfig(**sizes, **heads, use_cache=False))


def _resnet() -> torch.nn.Module:
    sizes = {"hidden_sizes": [64, 128, 256], "depths": [2, 2, 2]}
    return transformers.ResNetForImageClassification(transformers.ResNetConfig(**sizes, num_labels=100))


SUBJECTS = {
    "gpt2": Subject(_gpt2, _tokens, "transformer.h.2.mlp.c_fc"),
    "llama": Subject(_llama, _tokens, "model.layers.2.mlp.up_proj"),
    "resnet": Subject(
        _resnet, lambda: torch.randn(4, 3, 64, 64), "resnet.encoder.stages.1.layers.1.layer.1.convolution"
    ),
}
FORMS = {
    "float32": Form(),
    "tf32-stated": Form(tf32=True, precision="tf32"),
    "bfloat16-flash": Form(torch.bfloat16, flash=True),
    "float16-flash": Form(torch.float16, flash=True),
}


@contextmanager
def _running_as(form: Form) -> Iterator[None]:
    torch.backends.cuda.matmul.allow_tf32 = torch.backends.cudnn.allow_tf32 = form.tf32
    with ExitStack() as undo:
        if form.flash:
            undo.enter_context(sdpa_kernel(SDPBackend.FLASH_ATTENTION))
        yield


def _lose_last_tile(module: torch.nn.Module, inputs: Any, output: torch.Tensor) -> None:
    """As a kernel would, out of the recorder's sight."""
    with torch._C.DisableTorchFunction():
        output.data[..., -(output.shape[-1] // 8) :] = 0


def _compare(subject: Subject, form: Form, faulty: bool, **options: Any) -> opdiff.Result:
    torch.manual_seed(0)
    golden, inputs = subject.make().eval(), subject.inputs()
    target = copy.deepcopy(golden).to("cuda", form.dtype)
    if faulty:
        target.get_submodule(subject.faulty_module).register_forward_hook(_lose_last_tile)
    if form.precision:
        options["precision"] = form.precision
    with _running_as(form):
        return opdiff.compare_models(target, golden, inputs, **options)


def _is_unchanged(subject: Subject, tensors: bool) -> Outcome:
    """Whether recording leaves every bit of the output, the gradients and the random state, dropout included."""
    torch.manual_seed(0)
    model, inputs = subject.make().cuda().train(), subject.inputs().cuda()

    def run() -> list[torch.Tensor]:
        torch.manual_seed(1)
        model.zero_grad()
        output = model(inputs).logits
        output.square().mean().backward()
        return [output, torch.cuda.get_rng_state(), *(weight.grad for weight in model.parameters())]

    with torch.backends.cudnn.flags(enabled=True, deterministic=True), sdpa_kernel(SDPBackend.MATH):
        plain = run()
        with tempfile.TemporaryDirectory() as folder, opdiff.record(model, folder, tensors=tensors):
            recorded = run()
    return all(torch.equal(a, b) for a, b in zip(plain, recorded, strict=True)), None


def _is_diagnosed(subject: Subject, form: Form, run: str, tensors: bool) -> Outcome:
    result = _compare(subject, form, run == "fault", backward=run == "backward", tensors=tensors)
    named = [subject.faulty_module in finding["op"] for finding in result.findings]
    return (named == [True] if run == "fault" else bool(result)), result


def _is_tf32_named(subject: Subject) -> Outcome:
    result = _compare(subject, Form(tf32=True), False)
    return [finding["pattern"] for finding in result.findings] == ["precision"], result


def _cases() -> Iterator[tuple[str, Callable[[], Outcome]]]:
    for name, subject in SUBJECTS.items():
        yield f"{name} tf32-unstated", partial(_is_tf32_named, subject)
        for task, tensors in ("tensors", True), ("statistics", False):
            yield f"{name} unchanged {task}", partial(_is_unchanged, subject, tensors)
            for (label, form), run in itertools.product(FORMS.items(), ("forward", "backward", "fault")):
                yield f"{name} {label} {task} {run}", partial(_is_diagnosed, subject, form, run, tensors)


def main() -> int:
    parser = argparse.ArgumentParser("python -m bench.gpu", description=__doc__)
    parser.add_argument("--case", default="", help="run only the cases whose name this regular expression matches")
    parser.add_argument("--show", action="store_true", help="print the diagnosis of each case that comes out wrong")
    options = parser.parse_args()
    if not torch.cuda.is_available():
        parser.error("this PyTorch sees no CUDA device")
    print(f"{torch.cuda.get_device_name()}, PyTorch {torch.__version__}, transformers {transformers.__version__}")
    outcomes = []
    for name, case in _cases():
        if re.search(options.case, name):
            right, result = case()
            outcomes.append(right)
            print(f"{'right' if right else 'WRONG'}  {name}", flush=True)
            if options.show and not right:
                print(result)
    print(f"{sum(outcomes)} of {len(outcomes)} right")
    return 0


if __name__ == "__main__":
    sys.exit(main())
