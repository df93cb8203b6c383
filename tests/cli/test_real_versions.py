"""Dumps that released versions of msprobe wrote, against their own answers. See tests/data/versions/README.md."""

import json
import re
import tarfile
from pathlib import Path

import openpyxl
import pytest
from conftest import read_table

DATA = Path(__file__).resolve().parents[1] / "data" / "versions"
MODES = ["statistics", "md5", "tensor"]
PLANTED = "Functional.leaky_relu.0.forward"


def unpack(name):
    with tarfile.open(DATA / name / "dumps.tar.xz") as archive:
        for member in filter(tarfile.TarInfo.isfile, archive):
            Path(member.name).parent.mkdir(parents=True, exist_ok=True)
            Path(member.name).write_bytes(archive.extractfile(member).read())


def written(outcome):
    """The files of a command, by their names less the time."""
    assert outcome.status == 0, outcome.text
    return {re.sub(r"_\d{14,}", "", path.name): path for path in outcome.folder.iterdir()}


def recorded(*parts):
    return {path.name: path for path in DATA.joinpath(*parts).iterdir()}


def read_sheets(path):
    """A workbook as record.py stores one."""
    sheets, rows = openpyxl.load_workbook(path).worksheets, []
    for sheet in sheets:
        header, *body = sheet.iter_rows()
        for cells in body:
            row = {"Sheet": sheet.title} if len(sheets) > 1 else {}
            for title, cell in zip(header, cells, strict=True):
                row[title.value] = "" if cell.value is None else str(cell.value)
            rows.append(row | {"Fill": cells[0].fill.fgColor.rgb[2:] if cells[0].fill.fill_type else ""})
    return rows


def agree(title, ours, theirs):
    if ours == theirs:
        return True
    if "MD5" in title or not isinstance(ours, str) or not isinstance(theirs, str):
        return False
    if ours.endswith("%") != theirs.endswith("%"):
        return False
    try:
        # msprobe reads its own printed numbers inexactly, and rounds tensor metrics to 12 decimals.
        return float(ours.rstrip("%")) == pytest.approx(float(theirs.rstrip("%")), rel=1e-9, abs=2e-12)
    except ValueError:
        return False


def assert_same_table(ours, theirs, but=()):
    """Rows and columns in the same order, and the same cells outside the columns `but`."""
    assert [row["NPU Name"] for row in ours] == [row["NPU Name"] for row in theirs]
    assert list(ours[0]) == list(theirs[0])
    assert [
        (their["NPU Name"], title, our[title], their[title])
        for our, their in zip(ours, theirs, strict=True)
        for title in their
        if title not in but and not agree(title, our[title], their[title])
    ] == []


@pytest.mark.parametrize("mode", MODES)
@pytest.mark.parametrize("version", ["1.1.0", "8.3.3", "26.2.0"])
class TestMainCommand:
    def test_finds_a_dump_identical_to_itself(self, opdiff, version, mode):
        unpack(version)
        outcome = opdiff.compare(f"{mode}/golden", f"{mode}/golden")
        assert outcome.verdict == "identical"
        assert "warning" not in outcome.stderr

    def test_names_the_planted_fault(self, opdiff, version, mode):
        unpack(version)
        outcome = opdiff.compare(f"{mode}/target", f"{mode}/golden")
        assert outcome.verdict == "different"
        assert outcome.blamed == [PLANTED]


@pytest.mark.parametrize("mode", MODES)
def test_the_table_of_26(opdiff, mode):
    unpack("26.2.0")
    ours, theirs = written(opdiff.msprobe(f"{mode}/target/step0", f"{mode}/golden/step0")), recorded("26.2.0", mode)
    assert ours.keys() == theirs.keys()
    (name,) = theirs
    assert_same_table(read_table(ours[name]), read_table(theirs[name]))


@pytest.mark.parametrize("mode", MODES)
@pytest.mark.parametrize(("version", "options"), [("1.1.0", ["--msprobe_version", "1.1"]), ("8.3.3", ["-hl"])])
def test_the_table_and_advisor_of_the_older_command_line(opdiff, version, options, mode):
    unpack(version)
    paths = {"npu_path": f"{mode}/target/step0", "bench_path": f"{mode}/golden/step0"}
    Path("compare.json").write_text(json.dumps(paths))
    words = ["msprobe", "-f", "pytorch", "compare", "-i", "compare.json", "-s", *options, "-o", "out"]
    ours, theirs = written(opdiff.run(*words, folder=Path("out"))), recorded(version, mode)
    advisor, table = sorted(theirs)
    workbook = table.replace(".csv", ".xlsx")
    assert sorted(ours) == [advisor, workbook]
    expected = read_table(theirs[table])
    for row in expected if mode != "md5" else []:
        # msprobe repeats a message for each input, and complains that a scalar or a null has no file.
        has_no_file = row.get("Data_name") in ("-1", "['-1', '-1']")
        row["Err_message"] = "" if has_no_file else "\n".join(dict.fromkeys(row["Err_message"].split("\n")))
    assert_same_table(read_sheets(ours[workbook]), expected)
    # The advice itself is in opdiff's words.
    assert (
        ours[advisor].read_text().split("Expert Advice: ")[0] == theirs[advisor].read_text().split("Expert Advice: ")[0]
    )


def test_the_tables_of_ranks_that_swap_tensors(opdiff):
    unpack("ranks")
    ours, theirs = written(opdiff.msprobe("target/step0", "golden/step0")), recorded("ranks", "plain")
    assert ours.keys() == theirs.keys()
    for name in theirs:
        assert_same_table(read_table(ours[name]), read_table(theirs[name]))


def test_the_first_difference_across_ranks(opdiff):
    unpack("ranks")
    ours, theirs = written(opdiff.msprobe("target/step0", "golden/step0", "-da")), recorded("ranks", "da")
    assert ours.keys() == theirs.keys()
    ours, theirs = ({name: json.loads(path.read_text()) for name, path in side.items()} for side in (ours, theirs))
    assert ours.pop("diff_analyze.json") == theirs.pop("diff_analyze.json")
    for name, entries in theirs.items():
        assert list(ours[name]) == list(entries)
        for entry, expected in entries.items():
            assert ours[name][entry]["is_same"] == expected["is_same"], entry
            assert_same_table(ours[name][entry]["op_items"], expected["op_items"])


def test_merged_ranks(opdiff):
    words = ["msprobe", "merge_result", "-i", "tables", "-config", DATA / "merge.yaml", "-o", "out"]
    Path("tables").mkdir()
    for path in recorded("ranks", "plain").values():
        Path("tables", f"{path.stem}_20260101000000.csv").write_bytes(path.read_bytes())
    ours = written(opdiff.run(*words, folder=Path("out")))["multi_ranks_compare_merge.xlsx"]
    assert_same_table(read_sheets(ours), read_table(recorded("ranks", "merged")["multi_ranks_compare_merge.csv"]))


@pytest.mark.parametrize("flag", ["am", "cm", "lm"])
def test_the_table_of_mindspore_against_pytorch(opdiff, flag):
    unpack("twins")
    ours, theirs = written(opdiff.msprobe("faulty/step0", "pytorch/step0", f"-{flag}")), recorded("twins", flag)
    assert ours.keys() == theirs.keys()
    table = min(theirs)
    # msprobe leaves out the rows that only the golden has.
    rows = [row for row in read_table(ours[table]) if row["NPU Name"] != "N/A"]
    # It passes rows without a partner, and fails every pair for the spelling of its dtype.
    assert_same_table(rows, read_table(theirs[table]), but=["Result", "Err_message"])


def test_mindspore_agrees_with_its_pytorch_twin(opdiff):
    unpack("twins")
    outcome = opdiff.compare("mindspore", "pytorch")
    assert outcome.verdict == "rounding"
    assert outcome.findings == []


def test_a_fault_in_mindspore_is_named_against_the_pytorch_twin(opdiff):
    unpack("twins")
    outcome = opdiff.compare("faulty", "pytorch")
    assert outcome.verdict == "different"
    assert outcome.blamed == ["Functional.tanh.0.forward"]
