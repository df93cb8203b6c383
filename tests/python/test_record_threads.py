"""Threads that take turns are recorded, and threads that race are refused. Events fix the order in each test."""

import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager

import pytest
import torch
from recordings import TOKENS, Computing, Net, records, train
from torch import nn
from torch.utils.checkpoint import checkpoint

import opdiff


def on_a_thread(job):
    with ThreadPoolExecutor(1) as pool:
        return pool.submit(job).result()


@contextmanager
def refused(words):
    with pytest.raises(ValueError, match=words):
        yield
    with pytest.raises(opdiff.Error, match=words):
        opdiff.compare("run", "run")


@contextmanager
def held_inside(model):
    """Gives a function that starts a thread, which then stays in the model until the block ends."""
    meeting, threads = threading.Barrier(2, timeout=60), []

    def hold(*_):
        if threading.current_thread() in threads:
            meeting.wait()
            meeting.wait()

    def start():
        threads.append(threading.Thread(target=train, args=[model]))
        threads[0].start()
        meeting.wait()

    model.layers[1].register_forward_pre_hook(hold)
    try:
        yield start
    finally:
        meeting.wait()
        threads[0].join()


def test_threads_that_take_turns_give_what_one_thread_gives():
    model = Net()
    with opdiff.record(model, "one"), torch.no_grad():
        for shift in range(4):
            model(TOKENS.roll(shift))
    inputs = [TOKENS.roll(shift) for shift in range(4)]
    call = torch.no_grad()(lambda tokens: model(tokens))
    with opdiff.record(model, "several"):
        call(TOKENS.roll(0))
        on_a_thread(lambda: call(inputs[1]))
        on_a_thread(lambda: call(inputs[2]))
        call(inputs[3])
    assert {name for name in records("one") if "roll" not in name} < records("several").keys()
    assert opdiff.compare("several", "one", ignore="roll").verdict == "identical"


def test_a_model_may_hand_a_part_to_a_thread():
    def make(inner):
        model = Computing(lambda x: on_a_thread(lambda: model.inner(x)))
        model.inner = Computing(inner)
        return model

    assert opdiff.compare_models(make(torch.exp), make(torch.exp), torch.ones(4)).verdict == "identical"
    assert opdiff.compare_models(make(lambda x: x * 2.0), make(lambda x: x * 3.0), torch.ones(4)).verdict == "different"


@pytest.mark.filterwarnings("ignore:None of the inputs")
def test_autograds_own_threads_are_no_rivals():
    """Beyond 60 nested backward passes, autograd goes on in a thread of its own, as it always does on a device."""
    seen = set()

    def nested(x, depth=64):
        seen.add(threading.get_ident())
        return checkpoint(nested, model.layer(x), depth - 1, use_reentrant=True) if depth else model.layer(x)

    model = Computing(lambda x: nested(x).sum().backward())
    model.layer = nn.Linear(2, 2)
    with opdiff.record(model, "run", call_sites=False, tensors=False):
        model(torch.ones(2))
    assert len(seen) > 1 and opdiff.compare("run", "run").verdict == "identical"


@pytest.mark.parametrize(
    "other",
    [lambda model: model(TOKENS), lambda model: on_a_thread(lambda: model(TOKENS)), lambda _: torch.ones(2).exp()],
    ids=["owner", "worker", "operator"],
)
def test_calls_at_once_are_refused(other):
    model = Net()
    with refused("at once"), opdiff.record(model, "run"), held_inside(model) as start:
        start()
        other(model)
    assert model.embed.weight.grad is not None and not any(weight._backward_hooks for weight in model.parameters())


def test_a_call_in_the_middle_of_the_owners_is_refused():
    model = Computing(lambda x: on_a_thread(lambda: model(None)) if x else None)
    with refused("at once"), opdiff.record(model, "run"):
        model(True)


def test_workers_that_could_race_are_refused_even_if_they_did_not():
    model = Net()
    with refused("at once"), opdiff.record(model, "run"), ThreadPoolExecutor(1) as late:
        late.submit(int).result()
        on_a_thread(lambda: model(TOKENS))
        late.submit(model, TOKENS).result()


@pytest.mark.parametrize("edge", ["start", "step", "end"])
def test_a_call_across_the_edge_of_a_step_is_refused(edge):
    model = Net()
    with refused("join that thread"), held_inside(model) as start:
        if edge == "start":
            start()
        with opdiff.record(model, "run") as recording:
            if edge != "start":
                start()
            if edge == "step":
                recording.step()


def test_a_thread_that_calls_forward_itself_is_refused():
    model = Net()
    with refused(r"call model\(\.\.\.\)"), opdiff.record(model, "run"):
        on_a_thread(lambda: model.forward(TOKENS))


def test_replicas_of_the_model_are_refused():
    model = Net()
    with refused("DataParallel"), opdiff.record(model, "run"):
        model(TOKENS)
        model._replicate_for_data_parallel()
