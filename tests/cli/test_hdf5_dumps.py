"""The main command on the HDF5 files of torch_npu's dumper."""

from test_msaccucmp_hdf5 import GPU, NPU, X, write


def write_runs(scale):
    for name, device, backend, factor in [("t.h5", NPU, "Npu", scale), ("g.h5", GPU, "Cudnn", 1)]:
        pooled = X * 2 * factor
        tensors = {f"/{backend}Pool/0/input/x": X, f"/{backend}Pool/0/output/y": pooled}
        write(name, device, {**tensors, "/Neg/1/input/x": pooled, "/Neg/1/output/y": -pooled})


def test_operators_pair_across_backends(opdiff):
    write_runs(1)
    outcome = opdiff.compare("t.h5", "g.h5")
    assert outcome.verdict == "identical" and outcome.counts["compared"] == 4
    write_runs(3)
    (finding,) = opdiff.compare("t.h5", "g.h5").findings
    assert (finding["op"], finding["golden_ops"], finding["pattern"]) == ("NpuPool.0", ["CudnnPool.0"], "scale")


def test_show_lists_the_tensors(opdiff):
    write_runs(1)
    assert opdiff.run("show", "t.h5").says("Neg.0.output.y", "[2, 3]")
