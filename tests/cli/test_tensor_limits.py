"""A small tensor file that stands for a huge one is refused at once, and one that is merely awkward is read."""

import io
import json
import struct
import zipfile
from pathlib import Path

import numpy as np
import pytest
import raw_dumps
from capped import capped
from dumps import call, edited, noise, write_pair

from bench.ascend_files import field


def number(value):
    return b"\x8a\x08" + struct.pack("<q", value)


def text(value):
    return b"X" + struct.pack("<I", len(value)) + value.encode()


def row(*items):
    return b"(" + b"".join(number(item) if isinstance(item, int) else item for item in items) + b"t"


def called(module, name, *arguments):
    return f"c{module}\n{name}\n".encode() + row(*arguments) + b"R"


def view(shape, strides, kind="Float", offset=0):
    storage = row(text("storage"), f"ctorch\n{kind}Storage\n".encode(), text("0"), text("cpu"), 1) + b"Q"
    return called("torch._utils", "_rebuild_tensor_v2", storage, offset, row(*shape), row(*strides), b"\x89", b"N")


def sparse(size, entries):
    layout = called("torch.serialization", "_get_layout", text("torch.sparse_coo"))
    parts = row(view([1, entries], [0, 0], "Long"), view([entries], [0]), row(size), b"\x89")
    return called("torch._utils", "_rebuild_sparse_tensor", layout, parts)


def repeated(item, count):
    return b"](" + item + b"q\0" + b"h\0" * (count - 1) + b"e"


def zipped(members, method=zipfile.ZIP_DEFLATED):
    buffer = io.BytesIO()
    with zipfile.ZipFile(buffer, "w", method) as archive:
        for name, content in members.items():
            archive.writestr(name, content)
    return buffer.getvalue()


def pt(pickled, storage=bytes(8), method=zipfile.ZIP_STORED):
    return zipped({"a/data.pkl": b"\x80\x02" + pickled + b".", "a/data/0": storage}, method)


def npy(shape):
    header = repr({"descr": "<f4", "fortran_order": False, "shape": shape}).encode()
    return b"\x93NUMPY\1\0" + struct.pack("<H", len(header)) + header + bytes(4)


def with_length(header):
    return struct.pack("<Q", len(header)) + header + bytes(4)


def safetensors(size):
    return with_length(json.dumps({"w": {"dtype": "F32", "shape": [size], "data_offsets": [0, 4 * size]}}).encode())


def lying_npz():
    archive = bytearray(zipped({"w.npy": npy((2**29,))}))
    struct.pack_into("<I", archive, archive.index(b"PK\1\2") + 24, 2**32 - 2)
    return archive


ONE = view([1], [1])
DOUBLINGS = ONE + b"q\0" + b"h\0\x86q\0" * 60
REFUSED = {
    "huge npy": (lambda: npy((2**20, 2**20)), "needs 4398046511104 bytes"),
    "too many elements": (lambda: npy((2**40, 2)), "a possible shape"),
    "too many axes": (lambda: npy((1,) * 65), "a possible shape"),
    "huge safetensors": (lambda: safetensors(2**40), "truncated"),
    "deep safetensors": (lambda: with_length(b'{"w":' + b"[" * 10**6), "its safetensors header"),
    "huge member": (lying_npz, "claim to hold"),
    "huge pt": (lambda: pt(view([2**40], [1])), "truncated"),
    "stride of zero": (lambda: pt(view([2**20, 2**20], [0, 0])), "1,099,511,627,776 elements, too many for a file"),
    "overlapping strides": (lambda: pt(view([32] * 8, [1] * 8), bytes(1024)), "too many for a file"),
    "huge sparse shape": (lambda: pt(sparse(2**40, 1)), "too many for a file"),
    "repeated sparse entries": (lambda: pt(sparse(4, 2**25)), "too many entries"),
    "deep pickle": (lambda: pt(ONE + b"\x85" * 10**6), "nested over 100 deep"),
    "pickle that holds itself": (lambda: pt(b"]q\0h\0a"), "holds no readable tensor"),
    "doubling pickle": (lambda: pt(DOUBLINGS), "repeat each other too often"),
    "long pickle": (lambda: pt(ONE + b"q\0" + b"h\0" * 2**24), "over 16777216 opcodes"),
    "deflated pickle": (lambda: pt(b"]" * 10**7, method=zipfile.ZIP_DEFLATED), "too many for a pickle"),
    "huge Ascend tensor": (lambda: ascend_dump([2**20, 2**20]), "truncated"),
    "many Ascend tensors": (lambda: with_length(field(1, "2.0") + b"\x1a\0" * 10**6), "more than 65536 tensors"),
}


def ascend_dump(shape):
    return raw_dumps.write_outputs(raw_dumps.output(b"abcd", 1, shape, size=2**42), path="dump").read_bytes()


@pytest.mark.parametrize("case", REFUSED)
def test_past_a_limit_every_command_says_so(opdiff, case):
    make, phrase = REFUSED[case]
    name = "Op.op.1.2.1700000000000000" if "Ascend" in case else "input"
    Path(name).write_bytes(make())
    for words in ([name, name], ["show", name, "--json", "--values"], ["convert", name, "-o", "converted"]):
        outcome = capped(opdiff, *words)
        assert outcome.status == 2 and outcome.says(name, phrase), (words, outcome.text[:2000])
    assert not list(Path().glob("converted/*"))


def test_an_expanded_tensor_is_read_and_an_endless_one_beside_it_never_passes(opdiff):
    Path("a.pt").write_bytes(pt(row(view([2**38], [0]), view([4, 1024, 1024], [0, 0, 0]))))
    outcome = capped(opdiff, "a.pt", "a.pt", folder=Path("out"))
    assert (outcome.verdict, outcome.counts["compared"]) == ("incomplete", 1) and outcome.says("too many for a file")


@pytest.mark.parametrize(("item", "read"), [(view([2**30], [0]), 4), (sparse(4, 2**19), 4)], ids=["views", "sparse"])
def test_the_limit_is_on_a_file_not_on_each_of_its_tensors(opdiff, item, read):
    Path("a.pt").write_bytes(pt(repeated(item, 5000)))
    listing = capped(opdiff, "show", "a.pt", "--json").json
    assert (len(listing["tensors"]), len(listing["skipped"])) == (read, 5000 - read)


def test_an_empty_tensor_may_have_a_huge_axis(opdiff):
    Path("a.npy").write_bytes(npy((2**40, 0)))
    assert capped(opdiff, "show", "a.npy", "--json", "--values").json["tensors"][0]["values"] == []
    assert capped(opdiff, "a.npy", "a.npy", folder=Path("out")).verdict == "identical"
    assert capped(opdiff, "convert", "a.npy", "-o", "converted").status == 0


def test_views_of_one_deflated_storage_do_not_each_inflate_it(opdiff):
    storage = np.zeros(2**24, np.float32)
    places = range(2**24 - 1, 2**24 - 4001, -1)
    storage[places] = np.arange(4000)
    views = row(*(view([], [], offset=place) for place in places))
    Path("a.pt").write_bytes(pt(views, storage.tobytes(), zipfile.ZIP_DEFLATED))
    listing = capped(opdiff, "show", "a.pt", "--json", "--values").json
    assert [tensor["values"] for tensor in listing["tensors"]] == [[value] for value in range(4000)]


@pytest.mark.parametrize("task", ["statistics", "tensor"])
def test_a_dump_that_claims_huge_shapes_costs_no_more(opdiff, task):
    x = noise(4, 8)
    for folder in write_pair([call("Torch.relu", [x], [x + 1])], [call("Torch.relu", [x], [x])], task):
        with edited(folder / "dump.json") as dump:
            for record in dump["data"].values():
                record["input_args"][0]["shape"] = record["output"][0]["shape"] = [2**20, 2**20]
    assert capped(opdiff, "target", "golden", folder=Path("out")).status != 0
