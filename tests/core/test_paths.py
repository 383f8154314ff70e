"""A trace, and what is made from it, tells nothing of its maker's folders."""

import json
from pathlib import Path

import pytest
import torch
from page.subjects import index_of

import tracer
from tracer.core.paths import short_line, without_folders
from tracer.core.step import Source

NET = """
from torch import nn

class Net(nn.Module):
    def __init__(self, name_or_path, broken):
        super().__init__()
        self.name_or_path, self.broken, self.layer = name_or_path, broken, nn.Linear(2, 2)

    def forward(self, x):
        y = self.layer(x) * len("FOLDER/table.txt")
        return open("FOLDER/missing.txt") if self.broken else y
"""


@pytest.mark.parametrize(
    ("text", "written"),
    [
        ("/home/alice", "~"),
        ("No such file: '/Users/Li Lei/w.pt'", "No such file: '~/w.pt'"),
        (r"C:\Users\Li Lei\a.py and 'D:\\Users\\bob\\b.py'", r"~\a.py and '~\\b.py'"),
        ("找不到/mnt/c/Users/李雷/a.pt", "找不到~/a.pt"),
        ("file:///home/bob/a", "file://~/a"),
        *((same, same) for same in ("x /a/b", "(a)/home/b", "https://example.org/home/b/c", "</s> 1/2", "org/model")),
    ],
)
def test_paths_in_text(text, written):
    assert without_folders(text) == written
    assert without_folders(written) == written


@pytest.mark.parametrize(
    ("file", "written"),
    [
        (torch.nn.functional.__file__, "torch/nn/functional.py"),
        (r"C:\Users\bob\AppData\Local\Temp\ipykernel_7\12.py", "12.py"),
        ("<ipython-input-3-abc>", "<ipython-input-3-abc>"),
        ("<eval_with_key>.0 from /home/bob/m.py:3", "<eval_with_key>.0 from ~/m.py:3"),
    ],
)
def test_source_files(file, written):
    assert short_line(Source(file, 1, "")).file == written


@pytest.mark.parametrize(("is_home", "broken"), [(True, False), (False, True)])
def test_nothing_that_is_handed_in_names_the_folder(cli, tmp_path, monkeypatch, is_home, broken):
    folder = tmp_path / "Zoë Quux" / ("long " * 20).strip()
    folder.mkdir(parents=True)
    if is_home:
        monkeypatch.setenv("HOME", str(folder.parent))
    (folder / "net.py").write_text(NET.replace("FOLDER", str(folder)), encoding="utf-8")
    model = {"class": f"{folder}/net.py:Net", "args": {"name_or_path": str(folder / "gpt"), "broken": broken}}
    (scenario := folder / "s.yaml").write_text(json.dumps({"model": model, "inputs": {"x": {"ones": [1, 2]}}}))
    made = [cli("run", scenario, "-o", "s.trace", "--format", form).out for form in ("csv", "json")]
    cli("report", scenario, "-o", "s.html")
    cli("check", scenario, "-o", "c.trace")
    made += [Path("s.log").read_text(encoding="utf-8"), str(index_of(Path("s.html").read_text(encoding="utf-8")))]
    made += [path.read_bytes().decode("latin-1") for path in Path().glob("*.trace")]
    for text in made:
        assert "Quux" not in text
        assert tmp_path.name not in text
    trace = tracer.load("s.trace")
    assert trace[":y"].source.file == "net.py"
    assert trace.modules[""].settings["name_or_path"].endswith("/gpt")
    assert not broken or "…/missing.txt" in trace.failure.message


def test_saving_changes_neither_the_trace_in_memory_nor_a_models_words(tmp_path):
    words = ["/home/alice/a", str(tmp_path / "b")]
    trace = tracer.trace(torch.nn.ReLU(), torch.ones(2))
    trace.meta["generated"], trace.labels["input"] = words, [words]
    trace.save(tmp_path / "t.trace")
    assert all(Path(step.source.file).is_file() for step in trace if step.source)
    assert all(Path(file).is_file() for file in trace.to_pandas().file.dropna())
    saved = tracer.load(tmp_path / "t.trace")
    assert (saved.meta["generated"], saved.labels["input"]) == (words, [words])
