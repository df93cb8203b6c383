"""A format that is known and not read is refused by its name. The files are synthetic: a name, and first bytes."""

import bz2
import gzip
import io
import lzma
import zipfile
from pathlib import Path

import h5py
import numpy as np
import pytest
from tensor_files import save

NOISE = bytes(range(250, -1, -1))


def zipped(*names):
    with zipfile.ZipFile(buffer := io.BytesIO(), "w") as archive:
        for name in names:
            archive.writestr(name, NOISE)
    return buffer.getvalue()


def keras_weights():
    with h5py.File(buffer := io.BytesIO(), "w") as file:
        file["layers/dense/vars/0"] = np.ones(3)
    return buffer.getvalue()


FILES = [
    ("saved_model.pb", b"\x08\x01\x12\x90\x01\x0a\x20" + NOISE, "TensorFlow SavedModel"),
    ("model.ckpt-9.data-00000-of-00001", NOISE, "TensorFlow checkpoint"),
    ("ckpt-9.index", NOISE, "TensorFlow checkpoint"),
    ("m.keras", zipped("config.json", "model.weights.h5"), "Keras"),
    ("m.weights.h5", keras_weights(), "Keras"),
    ("manifest.ocdbt", NOISE, "Orbax"),
    ("flax_model.msgpack", b"\x81\xa6params" + NOISE, "Flax"),
    ("inference.pdiparams", bytes(16) + NOISE, "PaddlePaddle"),
    ("unet", b"ftrt" + NOISE, "TensorRT"),
    ("unet.engine", NOISE, "TensorRT"),
    ("m.bin", b"\x1c\0\0\0TFL3" + NOISE, "TFLite"),
    ("m.pte", b"\x1c\0\0\0ET12" + NOISE, "ExecuTorch"),
    ("m.ort", b"\x1c\0\0\0ORTM" + NOISE, "ONNX Runtime"),
    ("net.MindIR", b"\x0a\x012\x12\x09MindSpore" + NOISE, "MindIR"),
    ("net.ms", NOISE, "MindSpore Lite"),
    ("ggml-model-q4_0.bin", b"tjgg\3\0\0\0" + NOISE, "GGML"),
    ("m.mlmodel", NOISE, "Core ML"),
    ("m.caffemodel", NOISE, "Caffe"),
    ("m.pt2", zipped("m/archive_format"), "torch.export"),
    ("x.mat", b"MATLAB 5.0 MAT-file" + NOISE, "MATLAB"),
    ("x.parquet", b"PAR1" + NOISE, "Parquet"),
    ("x.npy.gz", gzip.compress(NOISE), "compressed"),
    ("x.npy.xz", lzma.compress(NOISE), "compressed"),
    ("x.npy.bz2", bz2.compress(NOISE), "compressed"),
    ("m.tflite", b"version https://git-lfs.github.com/spec/v1\n", "Git LFS"),
    ("model.safetensors", b"<!DOCTYPE html>\n<html>", "web page"),
]


def assert_refused(outcome, *phrases):
    assert outcome.status == 2 and outcome.says(*phrases) and "check the path" not in outcome.text, outcome.text


@pytest.mark.parametrize(("name", "content", "what"), FILES, ids=[name for name, _, _ in FILES])
def test_a_file_is_named_alone_in_a_folder_and_beside_tensors(opdiff, name, content, what):
    Path("target").mkdir()
    Path("target", name).write_bytes(content)
    save("golden/x.npy", np.ones(3))
    assert_refused(opdiff.run("show", f"target/{name}"), name, what)
    assert_refused(opdiff.run(f"target/{name}", "golden/x.npy"), name, what)
    assert_refused(opdiff.run("target", "golden"), "target", what)
    save("target/x.npy", np.ones(3))
    assert_refused(opdiff.run("target", "golden"), name, what)


@pytest.mark.parametrize(
    ("given", "file", "what"),
    [
        ("run", "run/100/_CHECKPOINT_METADATA", "Orbax"),
        ("run", "run/_METADATA", "Orbax"),
        ("run", "run/.zarray", "Zarr"),
        ("m.mlpackage/", "m.mlpackage/Data/weight.bin", "Core ML"),
        ("run/weights", "run/weights.index", "TensorFlow checkpoint"),
    ],
)
def test_a_folder_or_a_prefix_is_named(opdiff, given, file, what):
    Path(file).parent.mkdir(parents=True)
    Path(file).write_text('{"init_timestamp_nsecs": 1}')
    assert_refused(opdiff.run("show", given), given, what)


def test_a_suffix_alone_refuses_no_tensor_file(opdiff):
    save("x.npy", np.ones(3)).rename("x.engine")
    assert opdiff.run("show", "x.engine").status == 0
