import json
import re
from pathlib import Path

import pytest

from tracer.scenario.loader import load_scenario
from tracer.scenario.schema import json_schema
from tracer.scenario.shipped import groups, shipped


@pytest.mark.parametrize("lang", ["en", "zh"])
def test_list_is_in_teaching_order(cli, lang):
    out = cli("list", "--lang", lang).out
    assert re.findall(r"^  (\S+)", out, re.MULTILINE) == [name for group in groups() for name in group.names]
    assert ("前馈网络" in out) == (lang == "zh")


@pytest.mark.parametrize("lang", ["en", "zh"])
def test_the_starter_runs_and_so_do_its_commented_runs(cli, lang):
    assert cli("new", "mine", "--lang", lang).code == 0
    text = Path("mine.yaml").read_text(encoding="utf-8")
    assert cli("new", "--lang", lang).out == text
    assert cli("run", "mine.yaml", "--format", "json").code == 0
    Path("runs.yaml").write_text(re.sub(r"^# (runs:|  )", r"\1", text, flags=re.MULTILINE), encoding="utf-8")
    assert [scenario.mode for scenario in load_scenario("runs.yaml")] == ["eval", "train"]


def test_new_never_overwrites(cli):
    Path("mine.yaml").write_text("mine")
    assert cli("new", "mine.yaml").code == 2
    assert Path("mine.yaml").read_text() == "mine"


def test_a_copy_of_a_shipped_scenario_has_its_files(cli):
    for name in shipped():
        assert cli("new", f"{name}/copy.yaml", "--from", name).code == 0
        for scenario in load_scenario(f"{name}/copy.yaml"):
            named = [scenario.model.weights, (scenario.model.class_ or "").partition(":")[0]]
            files = [file for file in named if isinstance(file, str) and file.endswith((".py", ".safetensors"))]
            assert all(scenario.path_of(file).is_file() for file in files)
    assert "Did you mean 'ffn'?" in cli("new", "--from", "fnn").err


def test_a_copy_is_refused_where_its_code_would_be_another_file(cli):
    name = next(name for name, path in shipped().items() if ".py:" in (load_scenario(path)[0].model.class_ or ""))
    assert cli("new", "one.yaml", "--from", name).code == cli("new", "two.yaml", "--from", name).code == 0
    code = next(Path().rglob("*.py"))
    code.write_text("# my own")
    result = cli("new", "three.yaml", "--from", name)
    assert result.code == 2
    assert result.err.startswith(f"{code}: this file exists, and differs")
    assert code.read_text() == "# my own"
    assert not Path("three.yaml").exists()


def test_schema(cli):
    assert json.loads(cli("schema").out) == json_schema()
