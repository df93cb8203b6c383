"""The pairs of models, and what a right answer is."""

from dataclasses import dataclass
from pathlib import Path

GOLDEN = "golden.onnx"
INPUTS = "inputs.npz"


@dataclass(frozen=True)
class Case:
    form: str
    fault: str = ""
    culprit: str = ""  # The golden's node whose counterpart is broken.

    @property
    def name(self) -> str:
        return f"{self.form}-fault" if self.fault else self.form

    def target(self, folder: Path) -> Path:
        return folder / f"{self.name}.onnx"


CASES = (
    Case("optimized"),
    Case("optimized", "a fused normalization's epsilon is 0.1", "/encoder/layer.2/attention/output/LayerNorm/Add"),
    Case("float16"),
    Case("float16", "a square weight is transposed", "/encoder/layer.3/attention/output/dense/MatMul"),
    Case("int8"),
    Case("int8", "a weight's scale is doubled", "/encoder/layer.4/intermediate/dense/MatMul"),
)
