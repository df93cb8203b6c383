"""opdiff.tap saves the arrays of any library, in run order."""

import os
import signal
from pathlib import Path

import jax
import jax.numpy as jnp
import ml_dtypes
import numpy as np
import pytest
import torch
from recordings import Computing, contents, in_child, records, stored

import opdiff
from examples.jax_port import port

X = np.random.default_rng(0).normal(size=(6, 40)).astype(np.float32)


def record_taps(folder, taps, **options):
    with opdiff.record(None, folder, **options):
        for name, array in taps:
            assert opdiff.tap(name, array) is array
    return records(folder)


def blamed(result):
    return [finding["op"] for finding in result.findings]


def test_it_needs_no_pytorch_and_does_not_import_it(python):
    program = """
import numpy as np, opdiff
for folder in "a", "b":
    with opdiff.record(None, folder, overwrite=True) as recording:
        opdiff.tap("x", np.arange(4.0))
        recording.step()
print(opdiff.compare("a", "b").verdict, sys.modules.get("torch"), "jax" in sys.modules)
"""
    for start in "import sys", "import sys; sys.modules['torch'] = None":
        assert python(start + program) == "identical None False\n"


def test_outside_a_recording_it_does_nothing():
    assert opdiff.tap("x", X) is X and opdiff.tap("x", None) is None
    assert np.array_equal(jax.jit(lambda x: opdiff.tap("x", x))(X), X)
    assert not os.listdir()


def test_names_count_their_uses_in_each_chosen_step():
    with opdiff.record(None, "run", steps=[0, 2], ignore="b") as recording:
        for _ in range(3):
            for name in "abca":
                opdiff.tap(name, X)
            recording.step()
    assert sorted(os.listdir("run")) == ["step0", "step2"]
    assert list(records("run")) == list(records("run", 2)) == ["a.0.debug", "c.0.debug", "a.1.debug"]
    assert records("run")["a.0.debug"]["frames"][0][::3] == [__file__, "opdiff.tap(name, X)"]


@pytest.mark.parametrize("tensors", [True, False])
@pytest.mark.parametrize(
    "dtype", ["bool", "uint8", "int32", "int64", "float16", "bfloat16", "float8_e4m3fn", "float32", "complex64"]
)
def test_every_library_gives_the_same_record(dtype, tensors):
    tensor = torch.from_numpy(abs(X) * 20).to(getattr(torch, dtype))
    array = tensor.view(torch.uint8).numpy().view(getattr(ml_dtypes, dtype, dtype))
    with jax.enable_x64(True), opdiff.record(None, "run", tensors=tensors, call_sites=False):
        for given in tensor.T, array.T, jnp.asarray(array.T):
            opdiff.tap("x", given)
        jax.jit(lambda x: opdiff.tap("x", x.T))(array)
    first, *others = records("run").values()
    assert (first["dtype"], first["shape"], "file" in first) == (f"torch.{dtype}", [40, 6], tensors)
    assert others == [{**first, **{key: pytest.approx(first[key], 1e-5) for key in {"Mean", "Norm"} & set(first)}}] * 3
    if tensors:
        loaded = opdiff.load("run")["x.1.debug"]
        assert np.array_equal(loaded.astype(np.complex64), array.T.astype(np.complex64))


def test_odd_arrays_and_names():
    taps = {
        'a"\n\\é': np.float32(2),
        "lone \udcff": 3,
        "Module.a.forward": np.zeros((0, 3)),
        "swapped": X.astype(">f4")[::-1],
        "narrow": np.array([-3, 7], ml_dtypes.int4),
        "nan": np.array([np.nan, np.inf, 1]),
    }
    written = record_taps("a", taps.items())
    record_taps("b", taps.items())
    assert list(written) == [name.replace("\udcff", r"\udcff") + ".0.debug" for name in taps]
    assert np.array_equal(stored("a", written["swapped.0.debug"]), X[::-1])
    assert stored("a", written["narrow.0.debug"]).tolist() == [-3, 7]
    result = opdiff.compare("a", "b")
    assert (result.verdict, result.counts["compared"]) == ("identical", len(taps))


def test_the_first_wrong_tap_is_the_finding():
    record_taps("golden", [("z", X), ("m", 2 * X), ("a", 3 * X)])
    record_taps("target", [("z", X), ("m", 4 * X), ("a", 6 * X)])
    assert blamed(opdiff.compare("target", "golden")) == ["m.0.debug"]


@pytest.mark.parametrize("absent", range(3))
def test_a_tap_that_one_side_lacks_is_no_pass(absent):
    taps = [(name, X) for name in "abc"]
    record_taps("all", taps)
    record_taps("fewer", taps[:absent] + taps[absent + 1 :])
    assert opdiff.compare("fewer", "all").verdict == opdiff.compare("all", "fewer").verdict == "incomplete"


@pytest.mark.parametrize("array", [np.array(["text"]), np.ma.masked_less(X, 0), torch.ones(2, device="meta")])
def test_an_array_that_cannot_be_read_is_no_pass(array):
    for folder in "ab":
        record_taps(folder, [("x", X), ("y", array)])
    result = opdiff.compare("a", "b")
    assert result.verdict == "incomplete" and "could not record y.0.debug" in result.gaps[0]


def test_mistakes():
    with pytest.raises(ValueError, match="check: "):
        opdiff.record(None, "run", check=True)
    with pytest.warns(RuntimeWarning, match="call opdiff.tap inside"), opdiff.record(None, "run"):
        with pytest.raises(TypeError, match="name: "):
            opdiff.tap(X, "x")
        with pytest.raises(TypeError, match="tap 'x': is of type tuple"):
            opdiff.tap("x", (X, X))


def test_the_folder_is_as_safe_as_a_model_s(monkeypatch):
    record_taps("run", [("old", X)])
    before = contents("run")
    with pytest.raises(FileExistsError):
        record_taps("run", [("new", X)])
    assert contents("run") == before
    assert list(record_taps("run", [("new", X)], overwrite=True)) == ["new.0.debug"]
    monkeypatch.setenv("WORLD_SIZE", "3")
    for rank in "012":
        monkeypatch.setenv("RANK", rank)
        with opdiff.record(None, "job", ranks=[0, 2]):
            opdiff.tap("x", X)
    assert sorted(os.listdir("job/step0")) == ["rank0", "rank2"]


@pytest.mark.filterwarnings("ignore:os.fork")
def test_a_run_that_dies_is_read_and_cannot_pass():
    def die(how):
        with opdiff.record(None, how):
            opdiff.tap("x", X)
            os.kill(os.getpid(), signal.SIGKILL) if how == "killed" else 1 / 0

    record_taps("golden", [("x", X)])
    for how in "killed", "raised":
        in_child(lambda how=how: die(how))
        result = opdiff.compare(how, "golden")
        assert (result.verdict, result.counts["compared"]) == ("incomplete", 1)


def slowly(x):
    """JAX returns from this long before it has run."""
    return jax.lax.fori_loop(0, 20, lambda _, y: jnp.tanh(y @ y), jnp.full((400, 400), x)).mean() * 0 + x


def test_under_jit_taps_come_in_run_order_and_in_their_own_step():
    @jax.jit
    def count(x):
        opdiff.tap("constant", np.array([2**40]))
        return jax.lax.scan(lambda x, _: (opdiff.tap("inner", x + 1), None), slowly(x), length=2)[0]

    count(-9.0)  # It is compiled outside the recording, and may still be running as that starts.
    with opdiff.record(None, "run") as recording:
        count(0.0)
        opdiff.tap("eager", 7)
        count(10.0)
        recording.step()
        count(20.0)
    count(30.0).block_until_ready()
    means = [{name.removesuffix(".debug"): tap["Mean"] for name, tap in records("run", n).items()} for n in (0, 1)]
    assert list(means[0].values()) == [2**40, 1, 2, 7, 2**40, 11, 12]
    assert means[1] == {"constant.0": 2**40, "inner.0": 21, "inner.1": 22}
    assert 'opdiff.tap("inner"' in records("run", 1)["inner.0.debug"]["frames"][0][3]


def test_under_other_transformations():
    def function(x):
        return jnp.sum(opdiff.tap("square", x * x))

    with opdiff.record(None, "run") as recording:
        assert np.array_equal(jax.jit(jax.grad(function))(X), 2 * X)
        recording.step()
        jax.vmap(function)(X)
    assert [tap["shape"] for tap in records("run").values()] == [[6, 40]]
    assert [tap["shape"] for tap in records("run", 1).values()] == [[40]] * 6


def test_an_array_on_several_devices_is_saved_whole(python, monkeypatch):
    monkeypatch.setenv("XLA_FLAGS", "--xla_force_host_platform_device_count=2")
    python("""
import jax, numpy as np, opdiff
from jax.sharding import Mesh, NamedSharding, PartitionSpec
x = jax.device_put(np.arange(8.0), NamedSharding(Mesh(np.array(jax.devices()), "d"), PartitionSpec("d")))
with opdiff.record(None, "run"):
    jax.jit(jax.grad(lambda x: opdiff.tap("sum", opdiff.tap("twice", 2 * x).sum())))(opdiff.tap("x", x))
""")
    assert [(tap["shape"], tap["Mean"]) for tap in records("run").values()] == [([8], 3.5), ([8], 7), ([], 56)]


def tapping(scale=1.0):
    inner = Computing(lambda x: opdiff.tap("scaled", x * scale))
    return torch.nn.Sequential(torch.nn.Tanh(), inner, torch.nn.Tanh())


def test_in_a_pytorch_model_the_module_is_its_parent():
    x = torch.from_numpy(X).requires_grad_()
    for folder, model in ("golden", tapping()), ("again", tapping()):
        with opdiff.record(model, folder):
            opdiff.tap("result", model(x).detach().numpy())
    written = records("golden")
    assert written["scaled.0.debug"]["parent"] == "Module.1.Computing.forward.0"
    assert "parent" not in written["result.0.debug"]
    assert list(written)[2:5] == ["Tensor.__mul__.0.forward", "scaled.0.debug", "Module.1.Computing.forward.0"]
    assert opdiff.compare("again", "golden").verdict == "identical"


@pytest.mark.parametrize("lockstep", [True, False])
def test_taps_do_not_disturb_the_comparison_of_two_models(lockstep):
    x = torch.from_numpy(X)
    assert opdiff.compare_models(tapping(1 + 2e-7), tapping(), x, lockstep=lockstep).verdict != "incomplete"
    assert blamed(opdiff.compare_models(tapping(2.0), tapping(), x, lockstep=lockstep)) == ["Tensor.__mul__.0.forward"]


def test_a_wrong_tap_beside_a_sound_model_is_found():
    model = tapping()
    for folder, scale in ("golden", 1), ("target", 2):
        with opdiff.record(model, folder):
            opdiff.tap("afterwards", model(torch.from_numpy(X)).numpy() * scale)
    assert blamed(opdiff.compare("target", "golden")) == ["afterwards.0.debug"]


def test_under_torch_compile(python):
    """It has a process of its own, since afterwards a forked child could no longer run a backward pass."""
    python("""
import torch, opdiff
def function(x):
    return opdiff.tap("twice", 2 * x).cos()

torch.compile(function, backend="eager", fullgraph=True)(torch.ones(3))
compiled = torch.compile(function, backend="eager")
compiled(torch.ones(3))
with opdiff.record(None, "run"):
    compiled(torch.ones(3)), compiled(torch.zeros(3))
""")
    assert [stored("run", tap).tolist() for tap in records("run").values()] == [[2, 2, 2], [0, 0, 0]]
    assert records("run")["twice.0.debug"]["frames"][0][:2] == ["<string>", 4]


def test_the_port_to_jax():
    port.record_reference("reference")
    port.record_port("good")
    port.record_port("narrow", "bfloat16")
    port.record_port("bad", bug=True)
    logits = opdiff.load("reference")["Module.lm_head.Linear.forward.0.output.0"]
    assert np.allclose(opdiff.load("good")["logits.0.debug"], logits, atol=1e-4)
    assert opdiff.compare("narrow", "good").verdict == "rounding"
    assert blamed(opdiff.compare("bad", "good")) == ["q_rotated.0.debug"]
    assert Path(records("bad")["tokens.0.debug"]["frames"][0][0]).name == "port.py"
