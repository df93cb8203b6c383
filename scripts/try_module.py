"""Checks an installed opdiff. The working folder holds the demo's target and golden, and the command's files in out."""

import importlib
import json
from importlib import metadata
from pathlib import Path

import numpy as np

import opdiff


def check_files() -> None:
    package = Path(opdiff.__file__).parent
    assert (package / "py.typed").exists()
    assert opdiff.__version__ == metadata.version("opdiff")
    # From Python 3.12 on, metadata.files leaves out the command of an installation with --target.
    record = metadata.distribution("opdiff").read_text("RECORD") or ""
    files = [Path(line.partition(",")[0]) for line in record.splitlines()]
    others = [file.parts[-2:] for file in files if file.parts[0] != "opdiff" and ".dist-info" not in file.parts[0]]
    assert others == [("bin", "opdiff")], others
    for source in package.rglob("*.py"):
        compile(source.read_bytes(), source, "exec")
        parts = source.relative_to(package.parent).with_suffix("").parts
        try:
            importlib.import_module(".".join(part for part in parts if part != "__init__"))
        except ImportError as error:
            assert "torch" in str(error).lower() or "ray" in str(error).split("'"), error


def check_main_job() -> None:
    expected = json.loads(Path("out/summary.json").read_text())
    result = opdiff.compare("target", "golden")
    assert result.verdict == expected["verdict"] == "different"
    result.save("saved")
    assert json.loads(Path("saved/summary.json").read_text()) == expected


def check_arrays() -> None:
    golden = np.linspace(1, 2, 100_000, dtype=np.float32)
    opdiff.assert_close(golden.astype(np.float16), golden)
    assert opdiff.compare(2 * golden, golden).verdict == "different"
    try:
        opdiff.compare("target", "absent")
    except opdiff.Error as error:
        assert "absent" in str(error)
    else:
        raise AssertionError("an absent path raised no error")


def check_taps() -> None:
    for folder in "first", "second":
        with opdiff.record(None, folder, overwrite=True):
            opdiff.tap("x", np.arange(4.0))
    assert opdiff.compare("first", "second").verdict == "identical"


if __name__ == "__main__":
    check_files()
    check_main_job()
    check_arrays()
    check_taps()
