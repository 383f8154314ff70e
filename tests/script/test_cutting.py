"""A script that is out of time reaches the code after its loops, and leaves the user's files as they were."""

from pathlib import Path
from types import SimpleNamespace

import pytest

from tracer.script import watcher

STEP = "loss_of(*batch()).backward(); optimizer.step()"


@pytest.fixture(autouse=True)
def no_patience(monkeypatch):
    monkeypatch.setattr(watcher, "_PATIENCE", 0)


def test_nested_loops_in_any_file_are_left_and_the_rest_runs(watch, script, capsys):
    script("def fit(step):\n    while True:\n        step()\n", prelude="", name="engine.py")
    outcome = watch(
        """
        from engine import fit
        def step():
            loss_of(*batch()).backward()
            optimizer.step()
        for epoch in range(10**9):
            fit(step)
            print("end of epoch", epoch)
        model.eval()
        for _ in range(10**9):
            loss_of(*batch())
        print("done")
        """,
        seconds=0,
    )
    assert capsys.readouterr().out == "end of epoch 0\ndone\n"
    assert [each.text for each in outcome.loops_left] == [
        "while True:",
        "for epoch in range(10**9):",
        "for _ in range(10**9):",
    ]
    assert [moment.name for moment in outcome.moments] == ["step1", "eval"]
    assert (outcome.ending, outcome.was_cut) == ("finished", True)


def test_a_loop_that_cannot_be_left_is_stopped(watch):
    outcome = watch("any(loss_of(*batch()).backward() or optimizer.step() for _ in range(10**9))\nprint(1)", seconds=0)
    assert (outcome.ending, outcome.last_line.text[:4]) == ("stopped", "any(")


WRITERS = {
    "torch": "torch.save(model.state_dict(), 'best.pt')",
    "safetensors": "from safetensors.torch import save_file; save_file(model.state_dict(), 'best.pt')",
    "numpy": "import numpy; numpy.zeros(2).tofile('best.pt')",
    "append": "log = open('best.pt', 'a'); log.write('more')",
    "pathlib": "import pathlib; pathlib.Path('best.pt').write_text('new')",
    "rename": "import os; torch.save(1, 'draft'); os.replace('draft', 'best.pt')",
    "remove": "import os; os.remove('best.pt')",
    "folder": "import shutil; shutil.rmtree('runs')",
    "shell": "import os; os.system('echo new >best.pt')",
    "program": "import subprocess; subprocess.run(['cp', 'train.py', 'best.pt'])",
    "at exit": "import atexit; atexit.register(torch.save, 1, 'best.pt')",
}
PLACES = {
    "before": "{save}\nwhile True: {step}",
    "in the loop": "while True: {step}; {save}",
    "after": "while True: {step}\n{save}",
    "finally": "try: any(loss_of(*batch()).backward() or optimizer.step() for _ in range(10**9))\nfinally: {save}",
}


@pytest.mark.parametrize(
    ("writer", "place"), [*((each, "after") for each in WRITERS), *(("torch", each) for each in PLACES)]
)
def test_a_run_that_is_cut_short_replaces_no_file(watch, writer, place):
    files = [Path("best.pt"), Path("runs/1/last.pt")]
    files[1].parent.mkdir(parents=True)
    for file in files:
        file.write_text("good")
        file.chmod(0o600)
    outcome = watch(PLACES[place].format(save=WRITERS[writer], step=STEP), seconds=0)
    assert outcome.was_cut
    assert not outcome.traceback
    assert [(file.read_text(), file.stat().st_mode & 0o777) for file in files] == [("good", 0o600)] * 2


def test_a_half_trained_checkpoint_is_set_aside_and_a_download_stays(watch):
    save = "import os; os.makedirs('runs/9'); torch.save(1, 'runs/9/new.pt'); torch.load('runs/9/new.pt')"
    outcome = watch(f"open('data.txt', 'w').close()\nwhile True: {STEP}\n{save}", seconds=0)
    assert [Path(name).exists() for name in ("data.txt", "runs", "aside/new.pt")] == [True, False, True]
    assert [file.name for file in outcome.restored] == ["new.pt"]


@pytest.mark.parametrize("seconds", [600, None])
def test_a_run_to_the_end_writes_as_it_would_alone(watch, seconds):
    Path("best.pt").write_text("old")
    outcome = watch(f"for _ in range(3): {STEP}\nopen('best.pt', 'w').write('new')", seconds=seconds)
    assert (Path("best.pt").read_text(), outcome.was_cut, outcome.updates) == ("new", False, 3)


def test_files_that_the_script_did_not_write_are_never_touched(watch, monkeypatch):
    """A temporary file is opened through its folder, in which other programs are at work."""
    monkeypatch.setattr("tempfile.tempdir", str(Path.cwd()))
    Path("notes.txt").write_text("before")
    other_program = "import posix; posix.write(posix.open('notes.txt', posix.O_WRONLY), b'edited')"
    uses = "import os, tempfile; tempfile.TemporaryFile(); os.system('ls . >/dev/null'); torch.save('.', 'dot.pt')"
    outcome = watch(f"{uses}\n{other_program}\nwhile True: {STEP}", seconds=0)
    assert (outcome.was_cut, outcome.restored, Path("notes.txt").read_text()) == (True, [], "edited")


def test_a_short_loop_inside_a_long_one_runs_to_its_end(watch, monkeypatch):
    monkeypatch.setattr(watcher, "_PATIENCE", 0.3)
    ticks = iter(range(10**6))
    monkeypatch.setattr(watcher, "time", SimpleNamespace(monotonic=lambda: next(ticks) / 100))
    body = """
        def answer():
            outputs = []
            for _ in range(3):
                outputs.append(model(batch()[0]))
            return outputs
        model.eval()
        while True:
            assert len(answer()) == 3
    """
    outcome = watch(body, seconds=0)
    assert (outcome.ending, [each.text for each in outcome.loops_left]) == ("finished", ["while True:"])


def test_an_error_that_the_shortening_may_have_caused_is_not_held_against_the_script(watch):
    outcome = watch(f"for turn in range(99): {STEP}\nassert turn == 98", seconds=0)
    assert (outcome.ending, outcome.status_code) == ("raised", 0)


def test_a_loop_over_the_splits_gets_a_result_for_each(watch):
    body = """
        losses = {}
        with torch.no_grad():
            for split in ("train", "test"):
                while True:
                    losses[split] = loss_of(*batch())
        losses["test"]
    """
    assert watch(body, seconds=0).ending == "finished"
