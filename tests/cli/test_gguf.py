"""GGUF files, which the gguf package writes and decodes."""

import struct
from pathlib import Path

import gguf
import numpy as np
import pytest
from tensor_files import save

from bench.checkpoint_files import Llama, finish

TYPES = gguf.GGMLQuantizationType
DECODED = "Q4_0 Q4_1 Q5_0 Q5_1 Q8_0 Q2_K Q3_K Q4_K Q5_K Q6_K IQ4_NL IQ4_XS TQ2_0 MXFP4 NVFP4"
MODEL = Llama()


def write(tensors, path="target.gguf", prepare=lambda writer: None, **options):
    writer = gguf.GGUFWriter(path, "llama", **options)
    prepare(writer)
    for name, (values, kind) in tensors.items():
        writer.add_tensor(name, values, raw_dtype=kind)
    finish(writer)
    return Path(path)


def random_blocks(kind, rows=3, columns=2560):
    elements, size = gguf.GGML_QUANT_SIZES[kind]
    return np.random.default_rng(kind).integers(0, 255, (2, rows, columns // elements * size), np.uint8)


@pytest.mark.filterwarnings("ignore::RuntimeWarning")  # Random scales may be infinite.
@pytest.mark.parametrize("name", DECODED.split())
def test_random_blocks_decode_as_in_the_gguf_package(opdiff, name):
    blocks = random_blocks(TYPES[name])
    (path,) = opdiff.convert(write({"w": (blocks, TYPES[name])})).folder.rglob("*.npy")
    np.testing.assert_array_equal(np.load(path), gguf.quants.dequantize(blocks, TYPES[name]), strict=True)


def test_plain_types_keep_their_dtype_and_shape(opdiff):
    arrays = {name: np.arange(24).reshape(2, 3, 4).astype(name) for name in ("f2", "f4", "f8", "i1", "i2", "i4", "i8")}
    path = write({name: (array, None) for name, array in arrays.items()}, prepare=lambda w: w.add_custom_alignment(128))
    assert opdiff.compare(path, save("golden.npz", arrays), "--exact").verdict == "identical"


@pytest.mark.parametrize("kind", [kind for kind in TYPES if kind.name.startswith(("IQ1", "IQ2", "IQ3", "TQ1"))])
def test_a_rarer_type_is_refused_by_its_name(opdiff, kind):
    path = write({"w": (random_blocks(kind), kind), "b": (np.ones(3, "f4"), None)})
    outcome = opdiff.compare(path, path)
    assert outcome.verdict == "incomplete" and outcome.says("target.gguf", kind.name)


def test_any_part_of_a_split_model_stands_for_all(opdiff):
    golden = MODEL.save("golden", MODEL.weights())
    Path("split").mkdir()
    MODEL.save_gguf("split/m.gguf", MODEL.for_llama_cpp(MODEL.weights()), "Q8_0", split_max_tensors=12)
    parts = sorted(Path("split").iterdir())
    assert len(parts) == 3
    assert {opdiff.compare(path, golden).verdict for path in ("split", parts[0], parts[2])} == {"rounding"}
    parts[1].unlink()
    outcome = opdiff.compare(parts[0], golden)
    assert outcome.verdict == "incomplete" and outcome.says("2 of the 3 parts")


def test_a_file_that_is_cut_anywhere_gets_one_message(opdiff):
    content = write({"w": (np.ones((2, 32), "f4"), None)}, prepare=lambda w: w.add_array("list", ["a"])).read_bytes()
    for size in range(4, len(content), 7):
        Path("cut.gguf").write_bytes(content[:size])
        outcome = opdiff.run("show", "cut.gguf")
        assert (outcome.status, outcome.stderr.count("\n")) == (2, 1) and outcome.says("cut.gguf", "again"), size


@pytest.mark.parametrize(
    ("offset", "claim", "words"),
    [
        (4, struct.pack("<I", 1), "version 1"),
        (4, struct.pack(">I", 3), "big-endian"),
        (8, struct.pack("<Q", 2**60), "tensors"),
        (16, struct.pack("<Q", 2**60), "keys"),
        (24, struct.pack("<Q", 2**40), "bytes in a key"),
    ],
)
def test_a_false_claim_is_named(opdiff, offset, claim, words):
    path = write({"w": (np.ones(4, "f4"), None)})
    content = path.read_bytes()
    path.write_bytes(content[:offset] + claim + content[offset + len(claim) :])
    outcome = opdiff.run("show", path)
    assert outcome.status == 2 and outcome.says("target.gguf", words)
