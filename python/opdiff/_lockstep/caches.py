"""Carries a decoder's cache from call to call, as the target's generation has."""

from __future__ import annotations

import copy
import sys
from contextlib import suppress
from typing import Any

import torch

from opdiff._lockstep.inputs import parameters_of
from opdiff._lockstep.target import INPUT, OUTPUT, Entry, Slot, Target
from opdiff._recorder import values

# The decoders of transformers return their state under one of these names, and take it back under the same.
STATES = ("cache", "past_key_values", "cache_params")
_TOKENS = ("decoder_input_ids", "decoder_inputs_embeds", "input_ids", "inputs_embeds", "0")


def copy_states(states: dict[str, Any]) -> dict[str, Any]:
    """The copy is cut off from the graph of the step that made them."""
    found = values.flatten(states.items(), values.Reach.OBJECTS)
    return copy.deepcopy(states, {id(t): t.detach().clone() for _, t in found if isinstance(t, torch.Tensor)})


def add_state(target: Target, entry: Entry, module: torch.nn.Module, kwargs: dict[str, Any], states: Any) -> None:
    """A record lacks the cache that a decoder is given. The golden gets its own, if the call goes on from it."""
    inputs = target.slots(entry.first, INPUT)
    tokens = next((slot for name in _TOKENS if (slot := inputs.get(name)) and len(slot.shape) > 1), None)
    names = [name for name in STATES if name in parameters_of(module) and kwargs.get(name) is None]
    if tokens is None or not names:
        return
    shown = [slot for slot in (*inputs.values(), *target.slots(entry.first, OUTPUT).values()) if _spans(slot)]
    lengths = {slot.shape[-2 if len(slot.shape) == 4 and slot.role == OUTPUT else -1] for slot in shown}
    positions = next((kwargs[key] for key in ("cache_position", "position_ids") if kwargs.get(key) is not None), None)
    first = None if positions is None else int(positions.max()) + 1 - tokens.shape[1]
    # The tokens that the target's cache has room for, beside those of this call.
    room = next(iter(lengths)) - tokens.shape[1] if len(lengths) == 1 else 0
    for name in states.keys() & names:
        state, cached = states[name], 0
        with suppress(AttributeError, ValueError):  # The state of a recurrent model has no length.
            cached = int(state.get_seq_length())
        is_static = getattr(state, "is_compileable", False)
        if 0 < room < cached and hasattr(state, "crop") and not is_static:
            state.crop(room - cached)  # Speculative decoding drops the tokens that it has rejected.
            cached = room
        if (
            (cached + tokens.shape[1] in lengths or first == cached or (is_static and (first or 0) > 0))
            if cached
            else tokens.shape[1] == 1
        ):
            kwargs[name] = state
            return _follow_beams(target, entry, tokens, state, cached)
    if room > 0 and first is not None and first <= 0 and hasattr(module, "config") and "transformers" in sys.modules:
        static: Any = sys.modules["transformers"].StaticCache
        kwargs[names[0]] = static(config=module.config, max_cache_len=room + tokens.shape[1])


def _spans(slot: Slot) -> bool:
    """Whether it has an axis for all tokens so far."""
    return bool(slot.shape) and (
        "mask" in slot.name or (len(slot.shape) == 4 and (slot.name.endswith("keys") or "past_key" in slot.name))
    )


def _follow_beams(target: Target, entry: Entry, tokens: Slot, state: Any, cached: int) -> None:
    """Beam search reorders the cache between two calls. The keys that the target returns show how."""
    number = target.entries.index(entry)
    now = [slot for slot in target.slots(entry.first, OUTPUT).values() if _spans(slot) and slot.shape[0] > 1]
    if not number or not now or not hasattr(state, "reorder_cache"):
        return
    last = [slot for slot in now if slot.shape[-2] > cached and "cross" not in slot.name][-1:]
    before = last and target.slots(target.entries[number - 1].first, OUTPUT).get(last[0].name)
    if before and before.shape == [*last[0].shape[:2], cached, last[0].shape[3]]:
        kept, earlier = target.read(last[0])[:, :, :cached], target.read(before)
        order = [
            next((at for at in (row, *range(len(kept))) if kept[row].equal(earlier[at])), row)
            for row in range(len(kept))
        ]
        state.reorder_cache(torch.tensor(order))
        _check_parents(target, entry, tokens, order)


def _check_parents(target: Target, entry: Entry, tokens: Slot, order: list[int]) -> None:
    """A beam goes on with one of its own best tokens. One that goes on with another beam's has the wrong cache."""
    rows, number = len(order), target.entries.index(entry)
    before = target.slots(target.entries[number - 1].last, OUTPUT)
    logits = next((slot for name, slot in before.items() if name.endswith("logits") and slot.shape[:1] == [rows]), None)
    prompts = target.slots(target.entries[0].first, INPUT).get(tokens.name)
    if logits is None or prompts is None or tokens.shape != [rows, 1] or prompts.shape[0] != rows:
        return
    first = target.read(prompts).flatten(1)
    is_sibling = (first[:, None] == first).all(-1)
    scores = target.read(logits)[:, -1].float()
    # The search keeps twice as many candidates as there are beams.
    least = scores.topk(min(2 * int(is_sibling[0].sum()), scores.shape[1])).values[:, -1:]
    could_bear = (scores[:, target.read(tokens)[:, 0].long()] >= least) & is_sibling
    target.core.note_beams(bool(could_bear.any(0).all()), bool(could_bear[order, range(rows)].all()))
