"""Every form of dump, and every way to name one."""

import numpy as np
import pytest
from dumps import Op, call, edited, floats, frame, module, noise, three_ops, write_dump, write_pair
from tensor_files import bfloat16

MUL = "Torch.mul.0.forward"


@pytest.mark.parametrize("framework", ["pytorch", "mindspore"])
@pytest.mark.parametrize("task", ["tensor", "statistics", "md5"])
def test_each_task_and_framework(opdiff, task, framework):
    write_pair(three_ops(fault=3), three_ops(), task, framework=framework)
    write_dump("again", three_ops(), task, framework=framework)
    same = opdiff.compare("again", "golden")
    assert (same.verdict, same.counts["compared"]) == ("identical", 6)
    wrong = opdiff.compare()
    assert (wrong.verdict, wrong.blamed) == ("different", [MUL])
    assert opdiff.msprobe().row(f"{MUL}.output.0")["Result"] == "error"


def test_bfloat16_against_float32_is_rounding(opdiff):
    x = noise(16, 32)
    low = bfloat16(x)
    write_pair([call("Torch.tanh", [low], [bfloat16(np.tanh(low.values))])], [call("Torch.tanh", [x], [np.tanh(x)])])
    assert opdiff.compare().verdict == "rounding"


@pytest.mark.parametrize("path", ["", "/", "/step0", "/step0/rank0", "/step0/rank0/", "/step0/rank0/dump.json"])
def test_root_step_rank_or_file(opdiff, path):
    write_pair(three_ops(fault=3), three_ops())
    for golden in ("golden" + path, "golden"):
        (finding,) = opdiff.compare("target" + path, golden).findings
        assert (finding["op"], finding["step"], finding["rank"]) == (MUL, 0, 0)
        assert opdiff.msprobe("target" + path, golden).row(f"{MUL}.output.0")["Result"] == "error"


def test_steps_pair_by_number(opdiff):
    for step in (2, 10):
        write_pair(three_ops(fault=3 if step == 10 else 1), three_ops(), step=step)
    assert [finding["step"] for finding in opdiff.compare().findings] == [10]
    assert [table.parent.name for table in opdiff.msprobe().tables] == ["step10", "step2"]


@pytest.mark.parametrize(("target", "golden"), [("proc123", "proc456"), ("rank", "rank"), ("proc123", "rank0")])
def test_process_without_a_rank(opdiff, target, golden):
    write_dump("target", three_ops(fault=3), rank=target)
    write_dump("golden", three_ops(), rank=golden)
    assert [(finding["op"], finding["rank"]) for finding in opdiff.compare().findings] == [(MUL, None)]
    assert opdiff.msprobe().tables[0].name.startswith(f"compare_result_{target}_2")


def test_two_processes_in_one_step_are_refused(opdiff):
    write_pair(three_ops(), three_ops(), rank="proc1")
    write_dump("target", three_ops(), rank="proc2")
    outcome = opdiff.compare()
    assert outcome.status == 2 and outcome.says("target/step0", "proc1", "proc2")


def test_first_generation_has_no_framework(opdiff):
    for folder in write_pair(three_ops(fault=3), three_ops(), rank="rank", grouped_stacks=False):
        (folder / "construct.json").unlink()
        with edited(folder / "dump.json") as dump:
            del dump["framework"]
    assert opdiff.compare().blamed == [MUL]


@pytest.mark.parametrize("name", ["Module.fc.Linear.parameters_grad", "Module.fc.Linear.parameters_grad.7"])
@pytest.mark.parametrize("task", ["tensor", "statistics"])
def test_dump_of_parameter_gradients_alone(opdiff, name, task):
    ops = [Op(name, outputs={"weight": [noise(4, 4)], "bias": [noise(4)]})]
    write_pair(ops, ops, task)
    assert [row["NPU Name"] for row in opdiff.msprobe().rows] == [f"{name}.weight", f"{name}.bias"]
    assert opdiff.compare().verdict == "identical"


@pytest.mark.parametrize("grouped", [True, False])
def test_both_layouts_of_stacks(opdiff, grouped):
    target = three_ops(fault=3)
    target[1].stack = [frame("model.py", 88, "return y * 'k'"), frame("train.py", 5, "model(x)", "main")]
    write_pair(target, three_ops(), grouped_stacks=grouped)
    assert opdiff.compare().says("model.py:88", "return y * 'k'")
    cells = [row["NPU_Stack_Info"] for row in opdiff.msprobe().rows]
    assert cells == ["N/A", "N/A", repr(target[1].stack), "N/A", "N/A", "N/A", "N/A"]


@pytest.mark.parametrize(("family", "framework"), [("Module", "pytorch"), ("Cell", "mindspore")])
def test_modules_around_calls(opdiff, family, framework):
    def model(fault):
        x, w = noise(4, 8), noise(8, 8, seed=1)
        y = x @ w * np.float32(fault)
        layer = module("fc.Linear", [x], [y], parameters={"weight": w}, family=family)
        return [call("Functional.linear", [x, w], [y], parent=layer.name), layer]

    write_pair(model(3), model(1), framework=framework)
    assert opdiff.compare().blamed == ["Functional.linear.0.forward"]
    names = [row["NPU Name"] for row in opdiff.msprobe().rows][3:]
    assert names == [f"{family}.fc.Linear.forward.0.{slot}" for slot in ("input.0", "parameters.weight", "output.0")]


def test_backward_calls_pair_in_order_after_recomputation(opdiff):
    def backward(*numbers):
        gradients = [noise(8, seed=seed) for seed in range(len(numbers))]
        return [
            call("Torch.tanh", [g], [g], number=n, phase="backward") for n, g in zip(numbers, gradients, strict=True)
        ]

    write_pair(backward(2, 3), backward(1, 0))
    assert opdiff.compare().verdict == "identical"
    assert opdiff.msprobe().row("Torch.tanh.3.backward.output.0")["Bench Name"] == "Torch.tanh.0.backward.output.0"


@pytest.mark.parametrize("task", ["tensor", "statistics"])
def test_values_saved_by_hand(opdiff, task):
    def saved(fault):
        x = noise(8)
        nested = {"a": [x, None], "n": 3}
        return [Op("x.0.debug", outputs=x), Op("d.0.debug", outputs=nested), Op("x_grad.0.debug", outputs=x * fault)]

    write_pair(saved(3), saved(1), task)
    assert opdiff.compare().blamed == ["x_grad.0.debug"]
    table = opdiff.msprobe()
    assert table.tables[0].name.startswith("debug_compare_result_rank0_")
    names = ["x.0.debug", "d.0.debug.a.0", "d.0.debug.a.1", "d.0.debug.n", "x_grad.0.debug"]
    assert [row["NPU Name"] for row in table.rows] == names


def test_point_to_point_operation_stands_for_its_tensor(opdiff):
    operation = {"class_type": "torch.distributed.P2POp", "op": "isend", "peer": 1}
    ops = [call("Distributed.batch_isend_irecv", [[{"tensor": floats(1, 2)}]], [])]
    for folder in write_pair(ops, ops, "statistics"):
        with edited(folder / "dump.json") as dump:
            dump["data"][ops[0].name]["input_args"][0][0].update(operation)
    (row,) = opdiff.msprobe().rows
    assert (row["NPU Name"], row["NPU Tensor Shape"], row["NPU max"]) == (f"{ops[0].name}.input.0.0", "[2]", "2.0")


def test_structure_dump_has_no_values_to_pass(opdiff):
    write_pair([], [], "structure")
    outcome, table = opdiff.compare(), opdiff.msprobe()
    assert (outcome.verdict, table.status) == ("incomplete", 1)
    assert outcome.says("dump.json", '"structure"') and table.says("dump.json", '"structure"')
