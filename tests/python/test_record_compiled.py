"""The kernels of a module under torch.compile. Inductor compiles C++, so nearly all tests share one small graph."""

import ast

import pytest
import torch
import torch._inductor.config
from recordings import records, stored
from torch import nn

import opdiff
from opdiff._recorder import launches

pytestmark = pytest.mark.filterwarnings("ignore::DeprecationWarning", "ignore::FutureWarning")


class Layer(nn.Module):
    def __init__(self):
        super().__init__()
        self.up, self.down = nn.Linear(16, 16, bias=False), nn.Linear(32, 16, bias=False)

    def forward(self, x):
        x = self.up(x)
        return self.down(torch.cat([x.cumsum(0), -x], -1).tanh())


class Model(nn.Module):
    def __init__(self):
        super().__init__()
        torch.manual_seed(0)
        self.layers = nn.ModuleList([Layer(), Layer()])

    def forward(self, x):
        for layer in self.layers:
            x = layer(x)
        return x


X = torch.linspace(-1, 1, 128).view(8, 16).sin()


@pytest.fixture(autouse=True)
def fresh_inference():
    """A cached graph would have the line numbers of an earlier version of this file."""
    with torch.no_grad(), torch._inductor.config.patch(fx_graph_cache=False):
        yield


def kernels(model, root="run", **options):
    with opdiff.record(model, root, overwrite=True, **options):
        model(X)
    return {name: record for name, record in records(root).items() if name.startswith("Inductor.")}


def test_a_warm_model_is_recorded_as_it_is():
    model = torch.compile(Model())
    expected = model(X)
    call = torch._inductor.output_code.CompiledFxGraph.__call__
    with torch.compiler.set_stance("fail_on_recompile"), opdiff.record(model, "run"):
        assert model(X).equal(expected)
    assert torch._inductor.output_code.CompiledFxGraph.__call__ is call
    *inner, whole = records("run").items()
    assert {record["parent"] for _, record in inner} == {whole[0]}
    assert [record["module"] for name, record in inner if ".mm." in name] == [
        f"layers.{layer}.{name}" for layer in "01" for name in ("up", "down")
    ]
    assert [record["module"] for name, record in inner if "tanh" in name] == ["layers.0", "layers.1"]
    assert inner[0][1]["frames"][0][2:] == ["forward", "x = self.up(x)"]
    assert "test_a_warm_model_is_recorded_as_it_is" in [frame[2] for frame in inner[0][1]["frames"]]


def test_each_input_is_an_earlier_output_or_was_given():
    model = torch.compile(Model())
    made = {}
    for record in kernels(model).values():
        for value in record["input"].values():
            if value and "shape" in value:
                tensor = stored("run", value)
                given = [made[value["from"]]] if "from" in value else [X, *(w.T for w in model.parameters())]
                assert any(tensor.flatten().equal(other.flatten()) for other in given)
        made.update({value["id"]: stored("run", value) for value in record["output"].values()})
    assert list(made.values())[-1].equal(model(X))


@pytest.mark.parametrize("way", ["wrapper", "method", "forward"])
def test_a_part_may_be_compiled_in_any_way(way):
    inner = Model()
    if way == "method":
        inner.compile()
    elif way == "forward":
        inner.forward = torch.compile(inner.forward)
    model = nn.Sequential(torch.compile(inner) if way == "wrapper" else inner, nn.ReLU())
    model(X)
    with torch.compiler.set_stance("fail_on_recompile"):
        found = kernels(model)
    assert found["Inductor.extern_kernels.mm.3.forward"]["module"] == "0.layers.1.down"
    assert {record["parent"] for record in found.values()} == {"Module.0.Model.forward.0"}
    assert opdiff.compare("run", nn.Sequential(Model(), nn.ReLU())).verdict == "rounding"


def test_options_apply_to_kernels():
    model = torch.compile(Model())
    assert not kernels(model, operators=False)
    assert all(".mm." not in name for name in kernels(model, ignore="mm"))
    assert list(kernels(model, parameters=False)["Inductor.extern_kernels.mm.0.forward"]["input"]) == ["0"]
    assert all("site" not in record for record in kernels(model, call_sites=False, tensors=False).values())


def test_kernels_raise_no_false_alarm():
    kernels(torch.compile(Model()))
    kernels(Model(), "eager")
    assert opdiff.compare("run", "eager") and opdiff.compare("eager", "run") and opdiff.compare("run", Model())
    kernels(torch.compile(Model()), "again")
    assert opdiff.compare("run", "again").verdict == "identical"


@pytest.mark.parametrize("golden", ["compiled", "eager", "model"])
def test_kernels_hide_no_small_fault(golden):
    kernels(torch.compile(Model()) if golden == "compiled" else Model(), "golden")
    wrong = Model()
    wrong.layers[1].down.weight *= 1.01
    kernels(torch.compile(wrong))
    assert opdiff.compare("run", Model() if golden == "model" else "golden").verdict == "different"


def test_a_weight_names_its_module_through_a_cast():
    with torch.autocast("cpu", torch.bfloat16):
        found = kernels(torch.compile(Model().layers[0]))
    assert [record["module"] for name, record in found.items() if "extern_kernels" in name] == ["up", "down"]


def test_a_wrapper_that_cannot_be_read_leaves_one_record(monkeypatch):
    monkeypatch.setattr(launches, "fused_kernels", None)
    assert not kernels(torch.compile(Model()))
    assert list(records("run")) == ["Module.Model.forward.0"]


KERNELS = """
cpp_fused_0 = async_compile.cpp_pybinding([], r'''
extern "C"  void  kernel(float* in_out_ptr0, const float* in_ptr0, float* out_ptr0)''')
triton_poi_fused_1 = async_compile.triton('triton_poi_fused_1', '''
@triton_heuristics.pointwise(size_hints={'x': 8})
@triton.jit
def triton_poi_fused_1(in_out_ptr0, in_ptr0, out_ptr0, xnumel, XBLOCK : tl.constexpr):''', device_str='cuda')
"""


def last_launch(lines, has_empty=False):
    """The buffers that are recorded as its inputs, and as its outputs."""
    source = KERNELS + "def call(args):\n" + "".join(f"    {line}\n" for line in lines)
    tree = ast.parse(source)
    *_, launch = launches.Reader(launches.fused_kernels(tree), source.split("\n"), has_empty).read(tree.body[-1])
    operands = [operand for operand in launch.operands if operand.buffer]
    return "".join(o.buffer for o in operands if o.is_input), "".join(o.buffer for o in operands if o.is_output)


@pytest.mark.parametrize("launch", ["cpp_fused_0({})", "triton_poi_fused_1.run({}, 8, stream=stream0)"])
@pytest.mark.parametrize(
    ("lines", "given", "inputs"),
    [
        (["c = a; del a  # reuse"], "c, x, b", "cx"),
        (["c = empty_strided_cpu()"], "c, x, b", "x"),
        (["d = a; del a  # reuse", "c = d; del d  # reuse"], "c, x, b", "x"),
        (["c = a; del a  # reuse", "w = empty_strided_cpu()", "b = reinterpret_tensor(w)  # alias"], "c, w, b", "c"),
    ],
)
def test_unwritten_and_stale_memory_is_no_input(launch, lines, given, inputs):
    start = ["a = empty_strided_cpu()", "extern_kernels.mm(x, y, out=a)", "b = empty_strided_cpu()"]
    assert last_launch([*start, *lines, launch.format(given)]) == (inputs, "cb")


def test_a_buffer_that_the_user_fills_in_pieces_is_no_output():
    lines = ["a = empty_strided_cpu()", "aten.index_put_(a, [i], x, False)"]
    assert last_launch(lines, has_empty=True) == ("ix", "")
    assert last_launch([*lines, "b = empty_strided_cpu()", "cpp_fused_0(x, a, b)"], has_empty=True) == ("x", "")
