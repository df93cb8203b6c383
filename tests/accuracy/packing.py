"""Writes the files of a suite as file_cases.py reads them."""

import json
import lzma
import tarfile
from pathlib import Path


def pack(cases, out):
    """Packs the current folder, without times or owners, so that the same files give the same archive."""
    (out / "cases.json").write_text(json.dumps({"cases": cases}, indent=1) + "\n")
    with lzma.open(out / "files.tar.xz", "wb", preset=9) as packed, tarfile.open(fileobj=packed, mode="w") as tar:
        for path in sorted(p for p in Path().rglob("*") if p.is_file()):
            entry = tarfile.TarInfo(str(path))
            entry.size = path.stat().st_size
            with path.open("rb") as file:
                tar.addfile(entry, file)
