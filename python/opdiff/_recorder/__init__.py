"""Records a PyTorch run. docs/recording.md is the manual, and docs/formats.md describes the files."""

try:
    import torch  # noqa: F401
except ModuleNotFoundError as error:
    raise ImportError("recording needs PyTorch; run: pip install 'opdiff[torch]'") from error

from opdiff._recorder.recording import Recording, record
from opdiff._recorder.references import register_reference

__all__ = ["Recording", "record", "register_reference"]
