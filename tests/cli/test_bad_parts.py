"""A part that is missing, damaged or out of place is named, and nothing then passes."""

import shutil
import struct
import zlib
from functools import partial
from pathlib import Path

import pytest
from jobs import frames_of, write_job, write_ranks

FIRST, LAST = Path("parts/part-0-of-3.opdiff"), Path("parts/part-2-of-3.opdiff")


def make_parts(opdiff, *indices, count=3, options=(), sides=("target", "golden")):
    for index in indices:
        assert opdiff.run(*sides, "--part", f"{index}/{count}", "-o", "parts", *options).status == 0


def merge(opdiff, *paths):
    return opdiff.run("merge", "parts", *paths, "-o", "merged", folder=Path("merged"))


def sealed(body):
    """`body` with the size and the checksum that a sound part ends with."""
    body += struct.pack("<Q", len(body) + 12)
    return body + struct.pack("<I", zlib.crc32(body))


def part_of(frames, version):
    packed = [(kind, zlib.compress(plain), len(plain)) for kind, plain in frames]
    body = b"".join(struct.pack("<BQQ", kind, len(stream), size) + stream for kind, stream, size in packed)
    return sealed(b"opdiff part\n" + struct.pack("<I", version) + body)


@pytest.fixture(autouse=True)
def healthy_job(opdiff):
    write_job(faulty=None)


def test_missing(opdiff):
    make_parts(opdiff, 1, 2)
    merged = merge(opdiff)
    assert merged.verdict == "incomplete" and merged.says("part 0 of 3 is missing (parts count from 0)", "--part 0/3")
    shutil.rmtree("parts")
    make_parts(opdiff, 0, 1, 5, count=9)
    assert merge(opdiff).says("parts 2-4 and 6-8 of 9 are missing")


def test_a_finding_stands_beside_a_missing_part(opdiff):
    shutil.rmtree("target")
    write_ranks("target", range(3), range(2), faulty=(0, 1))
    make_parts(opdiff, 0, 1)
    merged = merge(opdiff)
    assert merged.verdict == "different" and merged.says("part 2 of 3 is missing")


def test_repeated(opdiff):
    make_parts(opdiff, 0, 1, 2)
    assert merge(opdiff).verdict == "identical"
    merged = merge(opdiff, shutil.copy(LAST, "copy"))
    assert (merged.verdict, merged.counts["compared"]) == ("incomplete", 36) and merged.says("copy: repeats part 2/3")


@pytest.mark.parametrize(
    ("odd", "phrase"),
    [
        ({"options": ["--ignore", "mul"]}, "was made with --ignore mul"),
        ({"options": ["--node-local"]}, "was made with --node-local"),
        ({"sides": ["golden", "target"]}, "was made from golden and target, not target and golden"),
        ({"count": 4}, "was made as one of 4 parts, not of 3"),
    ],
)
def test_of_another_command_line(opdiff, odd, phrase):
    make_parts(opdiff, 0, **odd)
    make_parts(opdiff, 1, 2)
    merged = merge(opdiff)
    assert merged.verdict == "incomplete" and merged.says("parts/part-0-of-", phrase) and merged.says("part 0 of 3")


def test_of_a_dump_that_was_made_again(opdiff):
    make_parts(opdiff, 0)
    shutil.rmtree("target/step0/rank0")
    write_ranks("target", [0], faulty=(0, 0))
    make_parts(opdiff, 1, 2)
    merged = merge(opdiff)
    assert merged.verdict == "incomplete" and merged.says(FIRST, "from dumps with other runs, sizes or times")


def test_of_a_newer_format(opdiff):
    make_parts(opdiff, 0, 1, 2)
    part = LAST.read_bytes()
    LAST.write_bytes(part[:12] + struct.pack("<I", 99) + b"what is to come")
    merged = merge(opdiff)
    assert merged.verdict == "incomplete" and merged.says(LAST, "has format 99")


def test_cut_at_every_length_and_flipped_at_every_byte(opdiff):
    make_parts(opdiff, 0, 1, count=6)
    part = Path("parts/part-1-of-6.opdiff").read_bytes()
    spoiled = {f"cut{size}": part[:size] for size in range(len(part))}
    spoiled |= {f"flip{at}": part[:at] + bytes([part[at] ^ 1 << at % 8]) + part[at + 1 :] for at in range(len(part))}
    for name, content in spoiled.items():
        Path(f"parts/{name}.opdiff").write_bytes(content)
    merged = merge(opdiff)
    said = dict(gap.split(": ", 1) for gap in merged.summary["gaps"])
    assert merged.verdict == "incomplete"
    for name in spoiled:
        expected = ("is cut short",) if "cut" in name else ("is damaged", "is cut short", "is not a part", "has format")
        assert said[f"parts/{name}.opdiff"].startswith(expected), name


@pytest.mark.parametrize("version", [1, 2])
def test_lengths_are_checked_even_if_the_checksum_is_right(opdiff, version):
    part = (Path(__file__).parents[1] / f"data/parts/format-{version}.opdiff").read_bytes()
    frames, framed = frames_of(part), partial(part_of, version=version)
    LAST.parent.mkdir()
    LAST.write_bytes(framed(frames))
    assert merge(opdiff).verdict == "different"
    kind, record = frames[-1]
    huge = struct.pack("<Q", 1 << 60)
    for content in [
        sealed(part[:17] + huge + part[25:-12]),
        sealed(part[:25] + huge + part[33:-12]),
        sealed(part[:-20]),
        part_of(frames, 3 - version),
        framed([]),
        framed(frames[:-1]),
        framed(frames[1:]),
        framed([*frames, frames[-1]]),
        framed([*frames[:-1], (9, record)]),
        framed([*frames[:-1], (kind, record + b"\0")]),
        framed([*frames[:-1], (kind, record[:2] + b"\xff" * 20)]),
        *(framed([*frames[:-1], (kind, record[:size])]) for size in range(0, len(record), len(record) // 8)),
    ]:
        LAST.write_bytes(content)
        outcome = opdiff.run("merge", "parts")
        assert outcome.status == 2 and outcome.says(LAST, "is damaged"), outcome.text
