"""The command line of opdiff msaccucmp."""

import subprocess
from pathlib import Path

import pytest

from bench import ascend_files

PAIR = "compare -m target -g golden"
GRAPH = f"{PAIR} -f graph.json"


@pytest.fixture
def dumps(opdiff):
    net = ascend_files.Net(Path(), 1)
    net.simple("x", "Data", [], (4, 5))
    net.simple("good", "Relu", ["x"], (4, 5))
    net.simple("bad", "Add", ["good"], (4, 5), error=2)
    net.finish()


@pytest.mark.parametrize(
    ("words", "named"),
    [
        ("", "a command is missing"),
        ("diff", "diff is no command"),
        ("compare -m target", "-g is missing"),
        (f"{PAIR} --fast", "unknown argument '--fast'"),
        (f"{PAIR} -out", "-out needs a value"),
        (f"{PAIR} -advisor=1", "takes no value"),
        (f"{PAIR} -v 3", "-v 3 is not a number from 1 to 2"),
        (f"{PAIR} -max -1", "-max -1 is not a number from 0 up"),
        (f"{PAIR} -alg 10", "'10' names no algorithm"),
        (f"{PAIR} -alg 0,Cosine", "'Cosine' names no algorithm"),
        (f"{PAIR} -a CosineSimilarity:k=v", "take no options"),
        (f"{PAIR} -c nowhere", "holds no algorithm/alg_NAME.py"),
        (f"{PAIR} -p 1", "-p is only for two .h5 files"),
        (f"{PAIR} -r 1,2,1", "-r needs the graph of -f"),
        (f"{PAIR} -cf off.json", "-cf needs the graph of -f"),
        (f"{PAIR} -map", "-map needs the graph"),
        (f"{GRAPH} -q q.json -cf off.json", "-cf does not go with -q"),
        *((f"{GRAPH} -r {text}", "is no range") for text in ("1,2", "0,2,1", "3,2,1", "1,2,0", "a,b,c")),
        (f"{GRAPH} -s 1,,2", "is no list"),
        (f"{GRAPH} -r ,, -s 1", "-s does not go with -r"),
        (f"{GRAPH} -s 1 -advisor", "-advisor does not go with -s"),
        (f"{GRAPH} -map -alg 0", "-alg does not go with -map"),
        (f"{GRAPH} -n 5", "-n needs -op"),
        (f"{GRAPH} -op a -n0", "-n 0 is not a number"),
        (f"{PAIR} -outt x", "unknown argument '-outt'"),
        (f"{GRAPH} -op a -s 1", "-s does not go with -op"),
        (f"{GRAPH} -op a -c custom", "-op runs no algorithm"),
        (f"{GRAPH} -op a -o 0 -i 0", "-o does not go with -i"),
        (f"{GRAPH} -op a -n 10001", "from 1 to 10000"),
        (f"{GRAPH} -op a -ml 9999", "from 10000 to 1000000"),
        ("compare -m a.h5 -g b.h5 -f graph.json", "-f is only for two folders"),
        ("compare -m a.npy -g b.npy -advisor", "-advisor is only for two folders"),
        ("convert", "-d is missing"),
        ("convert -d target -t csv", "names no type"),
        ("convert -d target -s 1,2", "-s needs the layout of -f"),
        ("convert -d target -f NCHW -s 1,0", "is no shape"),
        ("overflow -d target", "-out is missing"),
        ("overflow -d target -out out -n 6", "from 1 to 5"),
        ("file_compare -m a.npy -g b.npy", "-out is missing"),
    ],
)
def test_a_mistake_gives_one_line(opdiff, words, named):
    outcome = opdiff.run("msaccucmp", *words.split())
    assert (outcome.status, outcome.stdout, outcome.stderr.count("\n")) == (1, "", 1) and outcome.says(named)
    assert not list(Path().iterdir())


@pytest.mark.parametrize("name", ["msaccucmp", "msaccucmp.py"])
def test_a_link_acts_as_the_command(opdiff, name):
    Path(name).symlink_to(opdiff.path)
    done = subprocess.run([f"./{name}", "compare", "-h"], capture_output=True, text=True, check=True)
    assert "--my_dump_path" in done.stdout


def test_it_prints_its_counts_and_the_main_command(opdiff, dumps):
    outcome = opdiff.run("msaccucmp", "compare", "--my=target", "-g", "golden", "--fus", "graph.json", folder=Path())
    assert outcome.status == 0 and outcome.says("5 rows: 4 compared, 1 not", "under 0.99", "in 1.")
    assert outcome.says("run: opdiff target golden --graph graph.json")
    assert outcome.tables[0].read_bytes().count(b"\r\n") == 6


def test_offline_data_writes_the_same_table(opdiff, dumps):
    theirs = opdiff.msprobe("target", "golden", "-m", "offline_data", "-fr", "graph.json")
    ours = opdiff.run("msaccucmp", *GRAPH.split(), "-out", "ours", folder=Path("ours"))
    assert theirs.status == 0 and theirs.rows == ours.rows


def test_comparing_nothing_fails(opdiff, dumps):
    for file in Path("golden").iterdir():
        file.rename(file.with_name("other_" + file.name))
    outcome = opdiff.msprobe("target", "golden", "-m", "offline_data", "-fr", "graph.json")
    assert outcome.status == 1 and outcome.says("nothing was compared")
