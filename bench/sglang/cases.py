"""What is dumped, and the right answers. They are model-labelled."""

from dataclasses import dataclass, replace


@dataclass(frozen=True)
class Job:
    """`form` is hooks (every module), taps (a few tensors), dims (those with their dims), or passes (Pass00000.pt)."""

    form: str
    dtype: str = "float32"
    ranks: int = 1
    steps: tuple[int, ...] = (24,)  # The tokens of each.
    fault: str = ""  # It is planted in layer 1.
    layers: int = 4
    width: int = 64


@dataclass(frozen=True)
class Case:
    name: str
    target: Job
    golden: Job
    flags: tuple[str, ...] = ()  # What the comparator needs for such dumps.

    @property
    def culprit(self) -> str:
        """A regular expression for the first wrong tensor, or its module. It is empty if the target is healthy."""
        module, tap = _CULPRITS.get(self.target.fault, ("", ""))
        if self.target.form in ("taps", "dims"):
            return tap and rf"layers\.1\.{tap}\b"
        # Only leaves are dumped in this form, so what reads the sum is the first to show it.
        if self.target.form == "passes" and self.target.fault == "reduce":
            return r"layers\.(1\.mlp|2\.input_layernorm)\b"
        return module and rf"layers\.1\.{module}\.(forward|output)"


_CULPRITS = {
    "token": (r"mlp\.act_fn", "act_fn"),  # The last token's row is lost.
    "scale": (r"mlp\.act_fn", "act_fn"),  # It is 3% too large.
    "mask": (r"self_attn\.attn", "attn"),  # Each token sees the next.
    "epsilon": ("input_layernorm", "input_layernorm"),
    "shard": (r"self_attn\.o_proj", "o_proj"),  # Rank 1 has rank 0's share of the weight.
    "reduce": (r"mlp(\.down_proj)?", "mlp"),  # The all-reduce is missing.
}
_DECODING = (21, 1, 1, 1)


def _cases(form: str) -> list[Case]:
    # SGLang saves the logits of a pass with the next one.
    golden = Job(form, steps=(24, 1)) if form == "passes" else Job(form)
    narrow = replace(golden, dtype="bfloat16")
    sharded = replace(narrow, ranks=2)
    by_tokens = ("--preset", "sglang_megatron")  # It joins the steps.
    groups: list[tuple[str, Job, Job, tuple[str, ...], list[str]]] = [
        ("bf16", narrow, golden, (), ["", "token", "scale", "mask"]),
        ("f32", golden, golden, (), ["epsilon"]),
        ("tp2", sharded, golden, (), ["", "token", "shard", "reduce"]),
        ("tp4-tp2", replace(narrow, ranks=4), replace(golden, ranks=2), (), ["", "shard"]),
        ("steps", replace(narrow, steps=_DECODING), replace(golden, steps=_DECODING), (), ["", "mask"]),
    ]
    if form != "passes":
        groups.append(("decode", replace(narrow, steps=_DECODING), golden, by_tokens, ["", "token"]))
    return [
        Case(f"{form}/{name}/{fault or 'healthy'}", replace(target, fault=fault), other, flags)
        for name, target, other, flags, faults in groups
        for fault in faults
    ]


CASES = [case for form in ("dims", "taps", "hooks", "passes") for case in _cases(form)]

_LARGE = Job("dims", steps=(1024,), layers=12, width=1024)
TIMED = [
    Case("tp 2 with dims", replace(_LARGE, dtype="bfloat16", ranks=2), _LARGE),
    Case(
        "every module",
        replace(_LARGE, form="hooks", dtype="bfloat16", steps=(256,)),
        replace(_LARGE, form="hooks", steps=(256,)),
    ),
]
