"""What a recording may replace, and what a run leaves that does not reach the end of its block."""

import errno
import fcntl
import multiprocessing
import os
import shutil
import signal
from contextlib import contextmanager
from pathlib import Path

import pytest
from recordings import TOKENS, Net, contents, in_child, record_steps, start_child

import opdiff
from opdiff._recorder import writer


def test_an_earlier_recording_is_replaced_only_on_request():
    record_steps(3, steps=[1, 2])
    stale = Path("run/step1/rank5")  # Of a run with more ranks.
    stale.mkdir()
    (stale / "recording.json").write_bytes(Path("run/step1/rank0/recording.json").read_bytes())
    own = {"run/notes.txt", "run/step2/rank0/model.safetensors"}
    for name in own:
        Path(name).write_text("mine")
    before = contents("run")
    with pytest.raises(FileExistsError, match="overwrite=True"):
        record_steps(1)
    assert contents("run") == before
    record_steps(1, overwrite=True)
    assert {name for name in contents("run") if not name.startswith("run/step0/")} == own
    assert not Path("run/step1").exists()


@pytest.mark.parametrize("name", ["rank0/dump.json", "proc12/dump.json", "rank0/recording.json"])
def test_another_programs_files_are_never_replaced(name):
    file = Path("run/step0", name)
    file.parent.mkdir(parents=True)
    file.write_text('{"task": "tensor"}')
    with pytest.raises(FileExistsError, match="another folder"):
        record_steps(1, overwrite=True)
    assert list(contents("run")) == [str(file)]


@pytest.mark.parametrize(
    ("link", "leads_to"),
    [
        ("step7", "step0"),
        ("step0", "step0"),
        ("step01", "step0"),
        ("step0", "missing"),
        ("step0/rank0", "step0/rank0"),
        ("step1/rank3", "step0/rank0"),
        ("step1/proc5", "step0/rank0"),
    ],
)
def test_a_link_to_a_folder_is_not_followed(link, leads_to):
    record_steps(1, "precious")
    record_steps(3, steps=[1, 2])
    Path("run", link).parent.mkdir(exist_ok=True)
    Path("run", link).symlink_to(Path("precious", leads_to).absolute())
    before = contents(".")
    with pytest.raises(FileExistsError, match=f"{link}: is a link"):
        record_steps(1, overwrite=True)
    assert contents(".") == before


@pytest.mark.parametrize("link", [os.symlink, os.link])
def test_a_link_to_a_file_is_itself_replaced(link):
    record_steps(2, "precious")
    Path("precious/.recording-rank0-of-1.lock").touch()
    shutil.copytree(Path("precious").absolute(), "run", copy_function=link)
    before = contents("precious")
    record_steps(1, overwrite=True, operators=False)
    assert contents("precious") == before and os.listdir("run") == ["step0"]


def test_a_folder_that_is_a_link_to_a_recording_is_not_overwritten():
    record_steps(2, "precious")
    Path("run").symlink_to("precious")
    before = contents("precious")
    with pytest.raises(FileExistsError, match="run: is a link"):
        record_steps(1, overwrite=True)
    assert contents("precious") == before


def join_job(rank, count):
    os.environ.update(RANK=str(rank), WORLD_SIZE=str(count))


@contextmanager
def live_recording(rank=0, count=1, **options):
    """Another process has recorded one step into `run`, and records a second when the block ends."""
    meeting = multiprocessing.Barrier(2, timeout=60)

    def job():
        join_job(rank, count)
        model = Net()
        with opdiff.record(model, "run", **options) as recording:
            model(TOKENS)
            recording.step()
            meeting.wait()
            meeting.wait()
            model(TOKENS)

    child = start_child(job)
    meeting.wait()
    try:
        yield
    finally:
        meeting.wait()
        assert os.waitpid(child, 0)[1] == 0


@pytest.mark.parametrize("overwrite", [False, True])
@pytest.mark.parametrize(("live", "own"), [((0, 1), (0, 1)), ((1, 2), (1, 2)), ((1, 2), (0, 1)), ((0, 1), (1, 2))])
def test_a_folder_that_another_job_is_writing_is_refused(live, own, overwrite, monkeypatch):
    monkeypatch.setenv("RANK", str(own[0]))
    monkeypatch.setenv("WORLD_SIZE", str(own[1]))
    with live_recording(*live):
        before = contents("run")
        with pytest.raises(FileExistsError, match="another process is recording"):
            record_steps(1, overwrite=overwrite)
        assert contents("run") == before
    assert sorted(os.listdir("run")) == ["step0", "step1"]
    assert opdiff.compare("run", "run").verdict == "identical"


def test_a_job_holds_its_folder_before_its_first_record():
    with live_recording(steps=1), pytest.raises(FileExistsError, match="another process"):
        record_steps(1, overwrite=True)


def test_the_ranks_of_one_job_share_a_folder(monkeypatch):
    record_steps(3)
    monkeypatch.setenv("RANK", "0")
    monkeypatch.setenv("WORLD_SIZE", "2")
    with live_recording(1, 2, overwrite=True):
        record_steps(2, overwrite=True)
    assert sorted(map(str, Path("run").glob("*/*"))) == [f"run/step{s}/rank{r}" for s in (0, 1) for r in (0, 1)]
    assert opdiff.compare("run", "run").verdict == "identical"


@pytest.mark.parametrize("count", [1, 2])
def test_a_dead_jobs_folder_is_replaced_though_its_worker_lives_on(count):
    meeting = multiprocessing.Barrier(2, timeout=60)

    def job():
        join_job(count - 1, count)
        model = Net()
        with opdiff.record(model, "run"):
            model(TOKENS)
            start_child(lambda: (meeting.wait(), meeting.wait()))
            die()

    assert os.WIFSIGNALED(in_child(job))
    meeting.wait()
    record_steps(1, overwrite=True)
    meeting.wait()
    assert os.listdir("run") == ["step0"] and opdiff.compare("run", "run").verdict == "identical"


def test_a_file_system_without_locks_serves(monkeypatch):
    def flock(*_):
        raise OSError(errno.ENOSYS, "no locks")

    monkeypatch.setattr(fcntl, "flock", flock)
    record_steps(1)
    assert os.listdir("run") == ["step0"]


def die():
    os.kill(os.getpid(), signal.SIGKILL)


def end_after(count, end, rank=(0, 1), **options):
    def job():
        join_job(*rank)
        model = Net()
        with opdiff.record(model, "run", **options) as recording:
            for _ in range(count):
                model(TOKENS)
                recording.step()
            end()

    return in_child(job)


ENDS = pytest.mark.parametrize(("end", "words"), [(die, "was killed"), (lambda: 1 / 0, "ZeroDivisionError")])


@ENDS
@pytest.mark.parametrize(("steps", "lost"), [(None, 3), (range(10**20), 3), ([7, 0], 7), (range(8, -1, -2), 4)])
def test_a_run_that_ends_between_steps_cannot_pass(end, words, steps, lost):
    assert end_after(3, end, steps=steps) != 0
    result = opdiff.compare("run", "run")
    assert result.verdict == "incomplete" and result.counts["compared"] > 0
    assert all(f"step{lost}/" in gap and words in gap for gap in result.gaps)
    for whole in "run/step0", "run/step0/rank0":
        assert opdiff.compare(whole, whole).verdict == "identical"


@ENDS
def test_a_rank_that_ends_before_its_first_record_is_missed(end, words):
    assert end_after(1, lambda: None, (0, 2)) == 0 and end_after(0, end, (1, 2)) != 0
    result = opdiff.compare("run", "run")
    assert result.verdict == "incomplete" and "rank1" in result.gaps[0] and words in result.gaps[0]


@pytest.mark.parametrize("end", [die, lambda: 1 / 0])
def test_what_was_not_asked_for_is_not_missed(end):
    assert end_after(3, end, (0, 2), steps=[0, 1], ranks=0) != 0 and end_after(1, end, (1, 2), ranks=0) != 0
    assert opdiff.compare("run", "run").verdict == "identical"


def test_weights_are_stored_again_if_their_step_is_moved_away():
    model = Net()
    with opdiff.record(model, "run") as recording:
        model(TOKENS)
        recording.step()
        Path("run/step0").rename("archive")
        model(TOKENS)
    assert opdiff.compare("run/step1", "archive").verdict == "identical"


def test_a_block_may_end_before_a_chosen_step():
    record_steps(2, steps=[0, 5])
    assert os.listdir("run") == ["step0"] and opdiff.compare("run", "run").verdict == "identical"


def test_a_failure_before_the_first_record_leaves_the_folder_free():
    assert end_after(0, lambda: 1 / 0) != 0
    assert os.listdir("run") == []


def test_a_step_that_cannot_be_started_leaves_the_last_one_cut_short(monkeypatch):
    def make_step_folder(root, number, rank, make=writer.make_step_folder):
        if number == 2:
            raise OSError(errno.ENOSPC, "No space left on device")
        return make(root, number, rank)

    monkeypatch.setattr(writer, "make_step_folder", make_step_folder)
    with pytest.warns(RuntimeWarning, match="No space") as caught:
        record_steps(4)
    assert len(caught) == 1 and sorted(os.listdir("run")) == ["step0", "step1"]
    assert "cut short" in opdiff.compare("run", "run").gaps[0]
