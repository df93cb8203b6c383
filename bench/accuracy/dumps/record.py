"""Dump one run with msprobe's PrecisionDebugger, or with opdiff.record."""

import importlib
from functools import partial
from pathlib import Path

import torch

from bench.accuracy.dumps import npu
from bench.accuracy.dumps.device import Device
from bench.accuracy.dumps.plan import Fault, KernelFault, Run, Workload
from bench.accuracy.peer import fill_folder, is_finished, load_msprobe

_DTYPES = {"bf16": torch.bfloat16, "fp16": torch.float16}
_LEARNING_RATE = 0.05


def record(run: Run, fault: Fault | None, folder: Path, recorder: str) -> None:
    """Does nothing if the folder holds a finished dump."""
    if not is_finished(folder):
        print(f"  dumping {folder.name}", flush=True)
        fill_folder(folder, partial(_dump if recorder == "msprobe" else _record, run, fault, folder))


def _prepare(run: Run, fault: Fault | None) -> tuple[Workload, Device, torch.optim.Optimizer]:
    torch.manual_seed(0)
    workload = run.build(run.variation)
    kernel_fault = None
    if fault and isinstance(fault.plant, KernelFault):
        kernel_fault = fault.plant
    elif fault and callable(fault.plant):
        with torch.no_grad():
            fault.plant(workload)
    if dtype := _DTYPES.get(run.background):
        workload.model.to(dtype)
        for name, value in workload.inputs.items():
            if torch.is_tensor(value) and value.is_floating_point():
                workload.inputs[name] = value.to(dtype)
    torch.manual_seed(workload.seed)
    device = Device(run.background, kernel_fault, workload.model)
    for op in npu.OPERATORS:
        setattr(npu, op, partial(device.launch, op, getattr(npu, op)))
    return workload, device, torch.optim.SGD(workload.model.parameters(), _LEARNING_RATE, momentum=0.9)


def _dump(run: Run, fault: Fault | None, folder: Path) -> None:
    # The debugger comes first, since a module that keeps a reference to a function would escape its hooks.
    debugger = load_msprobe().PrecisionDebugger(task="tensor", level=run.level, dump_path=str(folder))
    workload, device, optimizer = _prepare(run, fault)
    for op in npu.OPERATORS:
        debugger.register_custom_api(npu, op, "NPU")
    for _ in range(run.steps):
        debugger.start(model=workload.model, rank_id=0)
        _step(run, workload, device, optimizer)
        debugger.stop()
        debugger.step()


def _record(run: Run, fault: Fault | None, folder: Path) -> None:
    workload, device, optimizer = _prepare(run, fault)
    with importlib.import_module("opdiff").record(workload.model, folder, operators=run.level != "L0") as recording:
        for _ in range(run.steps):
            _step(run, workload, device, optimizer)
            recording.step()


def _step(run: Run, workload: Workload, device: Device, optimizer: torch.optim.Optimizer) -> None:
    with device, torch.set_grad_enabled(run.backward):
        with torch.autocast("cpu", torch.bfloat16, enabled=run.background == "autocast-bf16"):
            output = workload.model(**workload.inputs)
        if run.backward:
            logits = getattr(output, "logits", output).float()
            torch.nn.functional.cross_entropy(logits.flatten(0, -2), workload.labels.flatten()).backward()
        if run.steps > 1:
            optimizer.step()
            optimizer.zero_grad()
    device.next_step()
