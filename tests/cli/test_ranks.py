"""Ranks pair by number, and one without a partner is reported."""

from pathlib import Path

from dumps import three_ops, write_dump


def write_ranks(root, *ranks):
    """Each rank has numbers of its own, so that a wrong pairing shows."""
    for rank in ranks:
        write_dump(root, three_ops(fault=1 + rank), "statistics", rank=rank)


def ranks_of(table):
    return [path.name.split("_")[2] for path in table.tables]


def test_extra_rank(opdiff):
    write_ranks("target", 0, 1, 2)
    write_ranks("golden", 0, 1)
    outcome, table = opdiff.compare(), opdiff.msprobe()
    assert (outcome.verdict, outcome.counts["compared"]) == ("incomplete", 12)
    assert (table.status, ranks_of(table)) == (1, ["rank0", "rank1"])
    assert outcome.says("target: has rank 2") and table.says("target: has rank 2")


def test_overlapping_ranks(opdiff):
    write_ranks("target", 0, 1)
    write_ranks("golden", 1, 2)
    outcome, table = opdiff.compare(), opdiff.msprobe()
    assert (outcome.verdict, outcome.counts["compared"]) == ("incomplete", 6)
    assert (table.status, ranks_of(table), {row["Result"] for row in table.rows}) == (1, ["rank1"], {"pass"})
    for seen in (outcome, table):
        assert seen.says("target: has rank 0") and seen.says("golden: has rank 2")


def test_different_numbers_pair_only_on_request(opdiff):
    write_ranks("target", 0)
    write_ranks("golden", 2)
    outcome, table = opdiff.compare(), opdiff.msprobe()
    assert (outcome.status, table.status, table.tables) == (2, 1, [])
    assert outcome.says("rank 0", "rank 2") and table.says("rank 0", "rank 2")
    assert opdiff.compare("target/step0/rank0", "golden/step0/rank2").verdict == "different"


def test_ranks_are_listed_in_numeric_order(opdiff):
    for root in ("target", "golden"):
        write_ranks(root, 100, 2, 10)
    outcome, table = opdiff.compare(), opdiff.msprobe()
    assert outcome.verdict == "identical"
    assert list(dict.fromkeys(row["rank"] for row in outcome.rows)) == ["2", "10", "100"]
    assert table.stdout.index("rank2_") < table.stdout.index("rank10_") < table.stdout.index("rank100_")


def test_leading_zero(opdiff):
    write_dump("target", three_ops(fault=3), rank="rank01")
    write_dump("golden", three_ops(), rank="rank01")
    assert [finding["rank"] for finding in opdiff.compare().findings] == [1]
    assert ranks_of(opdiff.msprobe()) == ["rank01"]


def test_two_folders_with_one_number_are_refused(opdiff):
    write_ranks("target", 1)
    write_dump("target", three_ops(), rank="rank01")
    outcome = opdiff.compare("target", "target")
    assert outcome.status == 2 and outcome.says("rank01", "rank1", "rename")


def test_strays_beside_the_ranks(opdiff):
    write_ranks("target", 0)
    write_ranks("golden", 0)
    write_dump("target", three_ops(fault=3), rank="rank0_old")
    Path("target/step0/.DS_Store").write_bytes(b"\0")
    outcome, table = opdiff.compare(), opdiff.msprobe()
    assert (outcome.verdict, table.status, ranks_of(table)) == ("identical", 0, ["rank0"])
    for seen in (outcome, table):
        assert seen.says("rank0_old", "ignored") and not seen.says(".DS_Store")
