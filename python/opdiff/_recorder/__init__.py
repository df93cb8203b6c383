"""Records a PyTorch run. docs/recording.md is the manual, and docs/formats.md describes the files."""

try:
    import torch  # noqa: F401
except ModuleNotFoundError as error:
    raise ImportError("recording needs PyTorch; run: pip install 'opdiff[torch]'") from error

from opdiff._recorder.models import compare_models
from opdiff._recorder.recording import Recording, record

__all__ = ["Recording", "compare_models", "record"]
