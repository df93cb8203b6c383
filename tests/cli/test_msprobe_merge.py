"""merge_result, on our tables and on what a spreadsheet program makes of them."""

import csv
import io
import zipfile
from pathlib import Path

import openpyxl
import pytest
from dumps import call, floats, write_pair
from workbooks import workbook

CONFIG = "api:\n  - Distributed.all_reduce\ncompare_index:\n  - Max diff\n  - MaxRelativeErr\n"
FIRST, SECOND = (f"Distributed.all_reduce.{number}.forward.output.0" for number in (0, 1))
EXPECTED = {
    "Max diff": [("NPU Name", "rank2", "rank10"), (FIRST, 0.5, 2.5), (SECOND, None, "NPU:7.0  Bench:N/A")],
    "MaxRelativeErr": [
        ("NPU Name", "rank2", "rank10"),
        (FIRST, "50.0%", "250.0%"),
        (SECOND, None, "NPU:7.0  Bench:N/A"),
    ],
}


def write_tables(opdiff, *options):
    """Returns the tables of ranks 2 and 10. Only the latter has a second all_reduce, and only in its target."""
    others = [
        call("Distributed.all_reduce_more", [], [floats(1)]),
        call("Torch.注意", [], [floats(1)], stack=["a,\n'b\""]),
    ]
    for rank in (2, 10):
        extra = [call("Distributed.all_reduce", [], [floats(7)], number=1)] if rank == 10 else []
        target, golden = ([call("Distributed.all_reduce", [], [floats(x)]), *others] for x in (1 + rank / 4, 1))
        write_pair(extra + target, golden, "statistics", rank=rank)
    opdiff.run("msprobe", "compare", "-tp", "target", "-gp", "golden", "-o", "tables", *options)
    return sorted(Path("tables").iterdir(), reverse=True)


def merge(opdiff, config=CONFIG):
    Path("merge.yaml").write_text(config, encoding="utf-8")
    words = ["msprobe", "merge_result", "-i", "tables", "-o", "merged", "-config", "merge.yaml"]
    return opdiff.run(*words, folder=Path("merged"))


def sheets(outcome):
    return {sheet.title: list(sheet.values) for sheet in workbook(outcome)}


def cells(path):
    with path.open(newline="", encoding="utf-8-sig") as file:
        return list(csv.reader(file))


def save(path, rows, encoding="utf-8", **dialect):
    text = io.StringIO()
    csv.writer(text, **dialect).writerows(rows)
    path.write_bytes(text.getvalue().encode(encoding))


@pytest.mark.parametrize("options", [[], ["--xlsx"]])
def test_sets_ranks_side_by_side(opdiff, options):
    write_tables(opdiff, *options)
    outcome = merge(opdiff)
    assert (outcome.status, len(outcome.stderr.splitlines()), sheets(outcome)) == (0, 1, EXPECTED)
    assert outcome.says("warning", "rank 2 lacks 1")


def test_only_a_missing_metric_is_replaced_by_the_maxima(opdiff):
    write_tables(opdiff)
    outcome = merge(opdiff, "api: [Distributed.all_reduce]\ncompare_index: [Bench Name]\n")
    assert sheets(outcome)["Bench Name"][2] == (SECOND, None, "N/A")


def test_warns_of_other_columns(opdiff):
    path = write_tables(opdiff)[0]
    path.write_bytes(path.read_bytes().replace(b"Err_message", b"Notes"))
    assert merge(opdiff).says("warning", "other columns than rank 10")


def test_without_an_index_every_metric_gets_a_sheet(opdiff):
    write_tables(opdiff)
    found = sheets(merge(opdiff, "api: [Torch.注意]\ncompare_index: []"))
    assert len(found) == 9 and found["Requires_grad Consistent"][1] == ("Torch.注意.0.forward.output.0", "True", "True")


def test_name_that_looks_like_a_formula_comes_back_as_it_was(opdiff):
    ops = [call("=Torch.f", [], [floats(1)])]
    for rank in (0, 1):
        write_pair(ops, ops, "statistics", rank=rank)
    opdiff.msprobe().folder.rename("tables")
    cell = workbook(merge(opdiff, "api: [Torch.f]")).active["A2"]
    assert (cell.value, cell.data_type) == ("=Torch.f.0.forward.output.0", "s")


@pytest.mark.parametrize(
    ("encoding", "dialect"),
    [
        ("utf-8-sig", {"quoting": csv.QUOTE_ALL}),
        ("utf-16", {"delimiter": "\t"}),
        ("utf-8", {"delimiter": ";", "lineterminator": "\r"}),
    ],
)
def test_csv_saved_again(opdiff, encoding, dialect):
    for path in write_tables(opdiff):
        rows = [[cell.replace(".", ",") if cell[0].isdigit() else cell for cell in row] for row in cells(path)]
        save(path, rows if dialect.get("delimiter") == ";" else cells(path), encoding, **dialect)
    assert sheets(merge(opdiff)) == EXPECTED


def test_csv_saved_as_a_workbook_under_the_older_name(opdiff):
    """Percentages have become numbers, the columns have moved, and there are notes."""
    for path, rank in zip(write_tables(opdiff), (2, 10), strict=True):
        book = openpyxl.Workbook()
        book.active.append(["notes"])
        sheet = book.create_sheet("table")
        sheet.append(["checked"])
        for row in cells(path):
            sheet.append([None, *(float(cell[:-1]) / 100 if cell.endswith("%") else cell for cell in reversed(row))])
        book.save(f"tables/compare_result_rank{rank}-rank{rank}_20240101000000.xlsx")
        path.unlink()
    found = sheets(merge(opdiff))
    assert found["Max diff"] == EXPECTED["Max diff"] and found["MaxRelativeErr"][1] == (FIRST, "50%", "250%")


def test_parts_are_joined_and_none_may_be_missing(opdiff):
    _, path = write_tables(opdiff)
    header, *rows = cells(path)
    parts = [path.with_stem(f"{path.stem}_part_{number}") for number in (1, 2)]
    save(parts[0], [header, *rows[:1]])
    save(parts[1], [header, *rows[1:]])
    path.unlink()
    assert sheets(merge(opdiff)) == EXPECTED
    parts[1].unlink()
    outcome = merge(opdiff)
    assert outcome.status == 1 and outcome.says(parts[0], "part 2", "missing")


def test_newest_table_of_a_rank_is_taken(opdiff):
    newest, _ = write_tables(opdiff)
    Path("tables/compare_result_rank2_20200101000000.csv").write_text("stale")
    outcome = merge(opdiff)
    assert sheets(outcome) == EXPECTED and outcome.says(newest, "2 tables for rank 2")


def zipped(name, content):
    data = io.BytesIO()
    with zipfile.ZipFile(data, "w") as file:
        file.writestr(name, content)
    return data.getvalue()


@pytest.mark.parametrize(
    ("suffix", "content", "words"),
    [
        ("csv", b"", "no column NPU Name"),
        ("csv", b"NPU Name,Max diff\n", "no rows"),
        ("csv", b"NPU Name,Max diff,Result\na,1", "truncated"),
        ("csv", b'NPU Name,Max diff\na,"1\n', "row 2"),
        ("csv", "NPU Name,Max diff\n注意,1\n".encode("gbk"), "not UTF-8"),
        ("xlsx", b"PK\3\4", "truncated"),
        ("xlsx", zipped("notes.txt", ""), "lacks the part"),
        ("xlsx", zipped("_rels/.rels", "<a><b></a>"), "invalid XML"),
        ("xlsx", zipped("_rels/.rels", '<!DOCTYPE a [<!ENTITY b "c">]><a/>'), "DOCTYPE"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_damaged_table_fails_but_the_others_are_merged(opdiff, suffix, content, words):
    write_tables(opdiff)
    Path(f"tables/compare_result_rank3_20240101000000.{suffix}").write_bytes(content)
    outcome = merge(opdiff)
    assert (outcome.status, sheets(outcome)) == (1, EXPECTED) and outcome.says("rank3", words)


@pytest.mark.parametrize(
    ("config", "status", "words"),
    [
        ("# empty", 1, "lists no api"),
        ("api: []", 1, "lists no api"),
        ("apis: [Torch.add]", 1, "line 1: unknown key 'apis'"),
        ("api:\n  - a: b", 1, "line 2"),
        ("api: Distributed.allreduce", 1, "nearest is Distributed.all_reduce"),
        ("api:\n- Distributed.all_reduce\n- Torch.absent", 0, "line 3: Torch.absent matches no row"),
        ("api: [Distributed.all_reduce]\ncompare_index: [Maxdiff]", 1, "nearest is Max diff"),
    ],
)
def test_mistake_in_the_config(opdiff, config, status, words):
    write_tables(opdiff)
    outcome = merge(opdiff, config)
    assert (outcome.status, outcome.folder.exists()) == (status, status == 0) and outcome.says("merge.yaml", words)


def test_needs_two_ranks_of_one_mode(opdiff):
    first, second = write_tables(opdiff)
    first.write_text("NPU Name,Cosine\na,1\n")
    mixed = merge(opdiff)
    second.unlink()
    alone = merge(opdiff)
    assert (mixed.status, alone.status) == (1, 1) and mixed.says("one mode") and alone.says("only one rank")
