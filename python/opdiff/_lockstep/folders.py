"""A golden that is a model's folder, as transformers saves it."""

from __future__ import annotations

import os
import warnings
from importlib import import_module
from typing import Any

import torch

from opdiff import _core
from opdiff._lockstep.golden import Golden
from opdiff._lockstep.ports import compare_with
from opdiff._lockstep.target import Target
from opdiff._result import Result
from opdiff._sides import GoldenModel
from opdiff._text import decode, encode


def _load(folder: str, target: Target | None, *, empty: bool = False) -> torch.nn.Module:
    """Only the classes of transformers itself are used, so no code in the folder runs, and none that it names.

    Without a target to follow, the model is loaded in float32. An `empty` one has no elements in its weights.
    """
    try:
        transformers: Any = import_module("transformers")
    except ImportError as error:
        raise _core.Error(
            f"{folder}: is a model of transformers, which is not installed; run: pip install transformers"
        ) from error
    safely = {"local_files_only": True, "trust_remote_code": False}
    try:
        config = transformers.AutoConfig.from_pretrained(folder, **safely)
        if getattr(config, "quantization_config", None):
            raise ValueError("it is quantized")
        recorded = [kind for path, kind in (target.modules.values() if target else ()) if not path]
        kinds = [getattr(transformers, name, None) for name in (*recorded[:1], *(config.architectures or ()))]
        own: list[Any] = [
            kind for kind in kinds if isinstance(kind, type) and issubclass(kind, transformers.PreTrainedModel)
        ]
        kind = next((kind for kind in own if isinstance(config, kind.config_class or ())), transformers.AutoModel)
        # The folder could otherwise name a kernel from the hub.
        is_eager = target is not None and target.core.is_eager
        attention = "eager" if is_eager or not getattr(kind, "_supports_sdpa", False) else "sdpa"
        if empty:
            with torch.device("meta"):
                build = kind.from_config if kind is transformers.AutoModel else kind._from_config
                outline: torch.nn.Module = build(config, attn_implementation=attention)
            return outline
        dtype = "auto" if target else torch.float32
        model, report = kind.from_pretrained(
            folder, config=config, dtype=dtype, attn_implementation=attention, output_loading_info=True, **safely
        )
    except Exception as error:
        reason = str(error).strip().partition("\n")[0][:300]
        raise _core.Error(
            f"{folder}: transformers cannot load it with its own classes ({reason}); load the model yourself, and "
            "give it to opdiff.compare in Python"
        ) from None
    if missing := sorted(report["missing_keys"]):
        raise _core.Error(
            f"{folder}: lacks the weight {missing[0]} of {kind.__name__}; give the folder of the whole model"
        )
    entries = target.entries if target else []
    loaded: torch.nn.Module = model.train(any(entry.generators and entry.gradients_follow for entry in entries))
    return loaded


class FolderGolden(GoldenModel):
    """It loads the model once the target shows which class and which attention it ran."""

    def __init__(self, folder: str) -> None:
        self.name = folder
        self._golden: Golden | None = None

    def outline(self) -> torch.nn.Module:
        return _load(self.name, None, empty=True)

    def to_record(self) -> torch.nn.Module:
        return _load(self.name, None)

    def __call__(self, core: _core.Lockstep) -> None:
        if self._golden is None:
            self._golden = Golden(_load(self.name, Target(core)).requires_grad_(False))
            self._golden.name = self.name
        self._golden(core)


def run_command(
    target: str, golden: str, output: str, threads: int, colour: bool, options: list[tuple[str, str]]
) -> tuple[str, str]:
    """Does the work of `opdiff TARGET FOLDER`, and returns the verdict and the screen."""
    warnings.simplefilter("ignore")
    os.environ.update(HF_HUB_DISABLE_PROGRESS_BARS="1", TRANSFORMERS_VERBOSITY="error")
    if threads:
        torch.set_num_threads(threads)
    texts = [(name, encode(text)) for name, text in options]
    model = FolderGolden(golden)
    verdict, screen, _, files, _ = compare_with(model, os.fsencode(target), texts, threads, bool(output), colour)
    if output:
        Result(verdict, "", files).save(output)
    return verdict, decode(screen)
