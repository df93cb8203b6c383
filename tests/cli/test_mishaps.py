"""A full disk, files that cannot be read or that shrink, too few descriptors, a closed pipe, signals and rivals."""

import errno
import os
import resource
import signal
import subprocess
from pathlib import Path

import numpy as np
import pytest
from ascend_nets import GRAPH, Net, chain
from conftest import STATUSES
from dumps import call, noise, write_pair
from jobs import OUTPUTS, frames_of
from mishaps import COMMANDS, HANG, OUT, WITH_PYTHON, WRITING, Job, at, contents, spread, write_hdf5
from om_models import stand_in  # noqa: F401

# How many moments of each command are tried. Those that start Python take far longer.
MOMENTS = {name: 3 if name in WITH_PYTHON else 8 for name in COMMANDS}
CORES = ",".join(map(str, sorted(os.sched_getaffinity(0))[:4]))
# Root reads any file, unless it gives up these capabilities.
AS_A_USER = ["setpriv", "--bounding-set=-dac_override,-dac_read_search"] if os.geteuid() == 0 else ["env"]


@pytest.fixture
def job(opdiff, file_calls, name):
    return Job(opdiff, file_calls, *COMMANDS[name]).rehearse()


def check_refusal(job, outcome, *phrases):
    """One message, and only whole files."""
    errors = [line for line in outcome.stderr.splitlines() if not line.startswith("opdiff: warning")]
    assert outcome.status == job.trouble and len(errors) == 1 and outcome.says(*phrases), outcome
    assert job.take_files().items() <= job.files.items(), outcome


def check_unharmed(job, outcome):
    assert outcome.status == job.sound.status and job.take_files() == job.files, outcome


@pytest.mark.parametrize("name", WRITING)
def test_a_full_disk(job, name):
    assert job.calls["write"] > 0
    for kind in "create", "write":
        for number in spread(job.calls[kind], MOMENTS[name]):
            outcome = job.run(at(kind, number, lambda *_: errno.ENOSPC))
            check_refusal(job, outcome, "cannot be written: No space left on device; make room")
            assert outcome.says("TMPDIR") == outcome.says(job.scratch)


@pytest.mark.parametrize("name", WRITING)
def test_a_limit_on_the_size_of_a_file(job):
    limit = max(map(len, job.files.values())) - 1
    check_refusal(job, job.run(limits={resource.RLIMIT_FSIZE: (limit, limit)}), "File too large", "ulimit -f")


def test_a_helper_whose_disk_is_full_ends_the_comparison(opdiff, file_calls):
    outcome = Job(opdiff, file_calls, write_hdf5, "t.h5 g.h5").run(limits={resource.RLIMIT_FSIZE: (4096, 4096)})
    assert outcome.status == 2 and not outcome.stdout and outcome.says("File too large", "TMPDIR"), outcome


@pytest.mark.parametrize("name", ["compare", "merge"])
def test_an_older_result_stays_whole_until_the_new_one_is(job):
    def write_older():
        OUT.mkdir(exist_ok=True)
        for file in OUTPUTS:
            (OUT / file).write_text("older")
        return contents(OUT)

    older = write_older()
    for number in range(job.calls["write"]):
        assert job.run(at("write", number, lambda *_: errno.EDQUOT)).status == 2 and contents(OUT) == older
    for number in range(job.calls["rename"]):
        write_older()
        assert job.run(at("rename", number, lambda *_: errno.EIO)).status == 2
        assert contents(OUT).items() <= job.files.items() and not (OUT / "summary.json").exists()


@pytest.mark.parametrize("name", ["compare"])
def test_a_folder_in_the_place_of_a_result(job):
    (OUT / "report.html").mkdir(parents=True)
    check_refusal(job, job.run(), "out/report.html: cannot be written: Is a directory")


@pytest.mark.parametrize("name", COMMANDS)
def test_a_screen_that_cannot_be_written(job, name):
    reader, writer = os.pipe()
    os.close(reader)
    with open(writer, "w") as closed:
        check_refusal(job, job.run(stdout=closed), "standard output cannot be written: Broken pipe")
    with open("/dev/full", "w") as full:
        check_refusal(job, job.run(stdout=full), "standard output cannot be written: No space left")


@pytest.mark.parametrize("name", ["msprobe", "convert", "compare"])
def test_no_result_takes_the_place_of_a_closed_stream(job):
    outcome = job.run(prefix=["sh", "-c", 'exec "$@" <&- >&- 2>&-', "sh"])
    assert outcome.status == job.trouble and job.take_files().items() <= job.files.items()


@pytest.mark.parametrize("name", COMMANDS)
def test_too_many_open_files_are_not_taken_for_a_bad_input(job, name):
    assert job.calls["open"] > 0
    for number in spread(job.calls["open"], MOMENTS[name]):
        outcome = job.run(at("open", number, lambda *_: errno.EMFILE))
        check_refusal(job, outcome, "Too many open files", "ulimit -n")


@pytest.mark.parametrize("name", COMMANDS)
def test_a_low_limit_on_open_files(job):
    """A soft limit is raised. A hard one of 32 is enough, for four cores."""
    hard = resource.getrlimit(resource.RLIMIT_NOFILE)[1]
    for limit in (7, hard), (32, 32):
        check_unharmed(job, job.run(limits={resource.RLIMIT_NOFILE: limit}, prefix=["taskset", "-c", CORES]))


def inputs_read(job):
    paths = set()
    job.run(lambda _, kind, path: paths.add(path) if kind == "read" else 0)
    job.take_files()
    return sorted(path.relative_to(Path.cwd()) for path in paths if path.exists())


def check_noticed(job, outcome, path):
    """It names the file, on the screen or in a table, unless it had no more need of it."""
    files = job.take_files()
    if (outcome.status, files) == (job.sound.status, job.files) and (files or outcome.stdout == job.sound.stdout):
        return
    if "--part" in job.words:
        assert path.name.encode() in b"".join(plain for _, plain in frames_of(*files.values())), (path, outcome)
        return
    in_a_cell = path.name.replace('"', '""').encode()
    assert path.name in outcome.text or any(in_a_cell in data for data in files.values()), (path, outcome)
    harmless = path.name in ("stack.json", "construct.json") or outcome.says("judged before that")
    assert outcome.status != 0 or harmless or job.words[0] in ("msprobe", "msaccucmp"), (path, outcome)


@pytest.mark.parametrize("name", COMMANDS)
def test_an_unreadable_file(job, name):
    paths = inputs_read(job)
    for path in (paths[number] for number in spread(len(paths), MOMENTS[name])):
        locked = ["sh", "-c", 'chmod 0 "$0"; "$@"; status=$?; chmod 644 "$0"; exit $status', path, *AS_A_USER]
        check_noticed(job, job.run(prefix=locked), path)


def test_an_unreadable_device_of_an_ascend_dump(opdiff):
    for device in 0, 1:
        chain(Net(f"target/2024/{device}/net/1/0"))
    Path("target/2024/1").chmod(0)
    done = subprocess.run(
        [*AS_A_USER, opdiff.path, "target", "golden", *GRAPH], capture_output=True, text=True, check=False
    )
    Path("target/2024/1").chmod(0o755)
    assert done.returncode == 2 and "target/2024/1: cannot be listed" in done.stderr


def run_while_shrinking(job, number):
    """Empties the file of that read, and fills it again when the program has ended."""
    emptied = []

    def empty(_, path):
        if path.is_relative_to(OUT.absolute()) or path.is_relative_to(job.scratch):
            return
        emptied.append((path, path.read_bytes()))
        os.truncate(path, 0)

    def refill():
        for path, data in emptied:
            path.write_bytes(data)

    outcome = job.run(at("read", number, empty), afterwards=refill)
    return outcome, emptied[0][0] if emptied else None


@pytest.mark.parametrize("name", [name for name in COMMANDS if name != "part"])
def test_a_file_that_shrinks(job, name):
    assert job.calls["read"] > 0
    for number in spread(job.calls["read"], MOMENTS[name]):
        outcome, path = run_while_shrinking(job, number)
        check_noticed(job, outcome, path) if path else check_unharmed(job, outcome)


@pytest.mark.parametrize("options, gain, verdict", [("", 1.0002, "different"), ("--rtol 0.1", 1, "rounding")])
def test_a_file_that_shrinks_after_it_was_measured_neither_hides_a_fault_nor_makes_one(
    opdiff, file_calls, options, gain, verdict
):
    def write(_):
        """Only a replay finds the gain, which is smaller than the error that float16 explains."""
        golden = noise(64)
        target = golden * (1 + np.float32(3e-4) * noise(64, seed=1))
        narrow = call("Torch.ones", [], [np.ones(1, np.float16)])
        write_pair(
            [narrow, call("Torch.tanh", [target], [np.tanh(target) * np.float32(gain)])],
            [narrow, call("Torch.tanh", [golden], [np.tanh(golden)])],
        )

    job = Job(opdiff, file_calls, write, f"target golden -o out {options}")
    assert job.run(lambda _, kind, path: job.calls.update([kind])).verdict == verdict
    outcomes = [run_while_shrinking(job, number)[0] for number in range(job.calls["read"])]
    assert {outcome.status for outcome in outcomes} <= {2, STATUSES[verdict]}
    assert any(outcome.says("could be read a moment earlier") for outcome in outcomes)


def interrupt(number):
    def action(process, _):
        process.send_signal(number)
        return HANG

    return action


@pytest.mark.parametrize("name", COMMANDS)
def test_an_interruption(job, name):
    kind = "write" if job.calls["write"] else "read"
    moments = spread(job.calls[kind], 3)
    for turn, number in enumerate([signal.SIGINT, signal.SIGTERM, signal.SIGHUP]):
        outcome = job.run(at(kind, moments[turn % len(moments)], interrupt(number)))
        assert outcome.status == -number and outcome.says("opdiff: interrupted"), outcome
        assert job.take_files().items() <= job.files.items()


@pytest.mark.parametrize("name", ["compare"])
def test_an_interruption_does_not_part_the_three_files(job):
    job.run(at("rename", 0, lambda process, _: process.terminate()))
    assert job.take_files() == job.files


@pytest.mark.parametrize("name", ["compare", "merge"])
def test_a_second_comparison_into_one_folder_is_refused(opdiff, job):
    def rival(*_):
        outcome = opdiff.run("golden", "golden", "-o", OUT)
        assert outcome.status == 2 and outcome.says("out: another opdiff is writing", "choose another folder")

    for kind, number in ("write", 0), ("rename", 2):
        check_unharmed(job, job.run(at(kind, number, rival)))


@pytest.mark.parametrize("name", ["part"])
def test_one_part_made_twice_at_once_is_whole(opdiff, job):
    def rival(*_):
        assert opdiff.run(*job.words).status == 0

    for kind in "write", "rename":
        check_unharmed(job, job.run(at(kind, 0, rival)))


@pytest.mark.parametrize("name", ["convert"])
def test_a_second_conversion_into_one_folder_waits(opdiff, job):
    rivals = []

    def rival(*_):
        rivals.append(
            subprocess.Popen([opdiff.path, "convert", "golden", "-o", OUT], stderr=subprocess.PIPE, text=True)
        )
        assert "out: waiting for another opdiff" in rivals[0].stderr.readline()

    def await_rival():
        rivals[0].communicate(timeout=120)

    assert job.run(at("rename", 0, rival), afterwards=await_rival).status == rivals[0].returncode == 0
    together = job.take_files()
    opdiff.run("convert", "golden", "-o", OUT)
    assert together == contents(OUT) != job.files


@pytest.mark.parametrize("name", ["msprobe", "merge_result", "msaccucmp"])
def test_two_tables_in_one_folder_have_names_of_their_own(opdiff, job):
    assert job.run(at("write", 0, lambda *_: opdiff.run(*job.words).status)).status == 0
    assert sorted(path.read_bytes() for path in OUT.iterdir()) == sorted(2 * list(job.files.values()))


@pytest.mark.parametrize("name", ["compare", "arrays", "part", "merge", "msprobe", "merge_result", "msaccucmp"])
def test_results_inside_an_input_change_neither_it_nor_the_next_result(opdiff, job):
    source = next(word for word in job.words if word in ("target", "parts", "tables"))
    words = [source if word == "out" else word for word in job.words]
    for _ in range(2):
        assert opdiff.run(*words).status == job.sound.status
        assert contents(".").items() >= job.inputs.items()
        assert {data for name, data in contents(source).items() if name not in job.inputs} == set(job.files.values())


def test_an_input_with_the_name_of_a_result_is_not_replaced(opdiff):
    target, _ = write_pair([call("Torch.f", [], [noise(2)])], [call("Torch.f", [], [noise(2)])])
    renamed = (target / "dump.json").rename(target / "summary.json")
    before = contents(".")
    outcome = opdiff.run(renamed, "golden", "-o", target)
    assert outcome.status == 2 and outcome.says(renamed, "would be replaced") and contents(".") == before
