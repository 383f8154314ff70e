import gc
from typing import NamedTuple

import pytest
import torch
from hypothesis import settings

from tracer.cli import main

settings.register_profile("quick", derandomize=True, deadline=None, max_examples=40, database=None)
settings.load_profile("quick")
torch.set_num_threads(1)
gc.set_threshold(20_000)  # at the default, going through torch's many objects takes a fifteenth of the run


@pytest.fixture(autouse=True)
def seeded():
    torch.manual_seed(0)


class Result(NamedTuple):
    code: int
    out: str
    err: str


@pytest.fixture
def cli(tmp_path, monkeypatch, capsys):
    """Runs `trace …` in this process, in an empty folder, at 80 columns."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("COLUMNS", "80")

    def run(*args):
        capsys.readouterr()
        with pytest.raises(SystemExit) as stop:
            main([str(arg) for arg in args])
        return Result(stop.value.code or 0, *capsys.readouterr())

    return run
