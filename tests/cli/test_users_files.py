"""A command replaces only what it wrote and can write again."""

import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
import torch
from matplotlib.figure import Figure

import tracer
from tracer.errors import BadInput
from tracer.files import CHECKPOINT, VIEW, replacing, write_text

OLD_TRACE = Path(__file__).parents[1] / "data" / "formats" / "v1.trace"
WRITERS = [
    ("run ffn -o a.trace", "a.trace"),
    ("run ffn -o a.trace", "a.log"),
    ("check ffn -o a.trace", "a.trace"),
    *((f"show old.trace -o {name}", name) for name in ("a.txt", "a.log", "a.csv", "a.json")),
    ("show old.trace --format diagram -o a.txt", "a.txt"),
    ("show old.trace --only *:input --slice 0=0 --depth 1 -o a.bin", "a.bin"),
    ("report ffn -o a.html", "a.html"),
    *((f"plot ffn relu -o {name}", name) for name in ("a.png", "a.svg")),
]


def listing():
    return sorted(str(path) for path in Path().rglob("*") if path.is_file())


@pytest.mark.parametrize(
    ("command", "name"),
    [*WRITERS, ("report --lessons -o .", "index.html"), ("report --lessons -o .", "translate.html")],
)
def test_a_file_of_the_users_is_refused_before_the_work(cli, monkeypatch, command, name):
    monkeypatch.setattr("tracer.run.execute.execute_all", None)
    monkeypatch.setattr("tracer.checking.check_scenario", None)
    shutil.copy(OLD_TRACE, "old.trace")
    Path(name).write_text("[LOG] model initialised\n[LOG] epoch 1\n")
    result = cli(*command.split())
    assert result.code == 2
    assert result.err.startswith(f"{name}: this file exists")
    assert Path(name).read_text() == "[LOG] model initialised\n[LOG] epoch 1\n"
    assert listing() == sorted([name, "old.trace"])


@pytest.mark.parametrize(("command", "name"), WRITERS)
def test_a_command_runs_again_over_its_own_output(cli, command, name):
    shutil.copy(OLD_TRACE, "old.trace")
    Path(name).touch(0o600)
    assert cli(*command.split()).code == 0
    files = listing()
    assert cli(*command.split(), "--lang", "zh").code == 0
    assert listing() == files
    assert Path(name).stat().st_mode & 0o777 == 0o600
    os.utime(name, (1e9, 1e9))  # as a copy, or the output of an earlier release
    assert cli(*command.split()).code == 0


def test_an_edited_log_is_kept(cli):
    cli("run", "ffn", "-o", "a.trace")
    log = Path("a.log").read_text(encoding="utf-8")
    for note, kept in (("my notes", "a.earlier.log"), ("more notes", "a.earlier2.log")):
        Path("a.log").write_text(log + note, encoding="utf-8")
        result = cli("run", "ffn", "-o", "a.trace")
        assert (result.code, Path("a.log").read_text(encoding="utf-8")) == (0, log)
        assert kept in result.err
        assert Path(kept).read_text(encoding="utf-8") == log + note


@pytest.mark.parametrize(("dpi", "kept"), [(100, "a.png"), (150, "a.earlier.png")])
def test_the_users_own_matplotlib_figure_is_never_lost(cli, dpi, kept):
    Figure().savefig("a.png", dpi=dpi)
    theirs = Path("a.png").read_bytes()
    cli("plot", "ffn", "relu", "-o", "a.png")
    assert Path(kept).read_bytes() == theirs


def test_save_replaces_an_old_or_cut_trace_but_no_weights(tmp_path):
    trace, path = tracer.trace(torch.nn.ReLU(), torch.ones(2)), tmp_path / "w"
    path.write_bytes(OLD_TRACE.read_bytes()[:300])
    trace.save(path)
    assert len(tracer.load(path)) == len(trace)
    torch.save({"w": torch.ones(2)}, path)
    with pytest.raises(BadInput, match="is not a trace"):
        trace.save(path)
    assert torch.load(path)["w"].tolist() == [1, 1]


def test_a_checkpoint_is_told_from_other_weights(tmp_path):
    from safetensors.torch import save_file

    for metadata, ours in (({"tensor-tracer": "{}"}, True), ({"format": "pt"}, False), (None, False)):
        save_file({"w": torch.ones(2)}, tmp_path / "w", metadata)
        assert CHECKPOINT.fits(tmp_path / "w") is ours


def test_a_file_that_appears_during_the_work_is_kept(tmp_path):
    with replacing(tmp_path / "a.txt", VIEW) as file:
        file.write(b"ours")
        (tmp_path / "a.txt").write_text("theirs")
    assert {path.name: path.read_text() for path in tmp_path.iterdir()} == {"a.txt": "ours", "a.earlier.txt": "theirs"}


def test_the_next_write_deletes_a_killed_writers_draft_but_no_live_one(tmp_path):
    code = "import os\nfrom tracer.files import *\nwith replacing('a', VIEW): os._exit(9)"
    assert subprocess.run([sys.executable, "-c", code], cwd=tmp_path).returncode == 9
    assert len(list(tmp_path.iterdir())) == 1
    (tmp_path / "film.part").write_text("a download")
    with replacing(tmp_path / "b", VIEW) as file:
        write_text(tmp_path / "c", "c", VIEW)
        file.write(b"b")
    assert sorted(path.name for path in tmp_path.iterdir()) == ["b", "c", "film.part"]
