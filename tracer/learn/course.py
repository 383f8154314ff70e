"""The seven exercises, and the files that a student is given for them."""

import json
import os
import re
from pathlib import Path
from typing import NamedTuple

from ..errors import BadInput, suggest
from ..files import NEW, write_text
from ..limits import SOLUTION_FILES_BYTES
from ..text import say


class Exercise(NamedTuple):
    number: int
    name: str  # its key in the `starters` catalogue
    lesson: str  # the scenario to read first
    class_name: str
    settings: str  # the parameters of __init__
    inputs: str  # those of forward
    example: tuple[str, str]  # arguments for both
    builds_on: tuple[int, ...] = ()

    @property
    def file(self) -> str:
        return f"step{self.number}_{self.name}.py"

    def title(self, lang: str) -> str:
        return say(lang, f"starters.{self.name}.title")

    def is_defined_in(self, path: Path) -> bool:
        try:
            with path.open("rb") as file:
                return bool(re.search(rf"\bclass +{self.class_name}\b".encode(), file.read(SOLUTION_FILES_BYTES)))
        except OSError:
            return False


_LAYER = "num_hiddens, num_heads, ffn_num_hiddens, dropout=0.0"
COURSE = (
    Exercise(
        1, "attention", "attention", "DotProductAttention", "", "queries, keys, values, mask=None",
        ("", "torch.randn(2, 3, 5, 4), torch.randn(2, 3, 7, 4), torch.randn(2, 3, 7, 6)"),
    ),
    Exercise(
        2, "multi_head", "multi-head", "MultiHeadAttention", "num_hiddens, num_heads",
        "queries, keys, values, mask=None",
        ("12, 3", "torch.randn(2, 5, 12), torch.randn(2, 7, 12), torch.randn(2, 7, 12)"), (1,),
    ),
    Exercise(
        3, "feed_forward", "feed-forward", "PositionWiseFFN", "num_hiddens, ffn_num_hiddens, dropout=0.0", "X",
        ("12, 48", "torch.randn(2, 5, 12)"),
    ),
    Exercise(
        4, "positions", "positional-encoding", "PositionalEncoding", "num_hiddens, dropout=0.0, max_len=5000", "X",
        ("12", "torch.zeros(2, 5, 12)"),
    ),
    Exercise(
        5, "encoder_layer", "encoder-layer", "EncoderLayer", _LAYER, "X, mask=None",
        ("12, 3, 48", "torch.randn(2, 5, 12)"), (2, 3),
    ),
    Exercise(
        6, "decoder_layer", "decoder-layer", "DecoderLayer", _LAYER, "X, memory, memory_mask=None",
        ("12, 3, 48", "torch.randn(2, 5, 12), torch.randn(2, 7, 12)"), (2, 3),
    ),
    Exercise(
        7, "transformer", "whole-model", "Transformer",
        "vocab_size, num_hiddens, num_heads, ffn_num_hiddens, num_layers, dropout=0.0", "src, tgt, valid_lens=None",
        ("20, 12, 3, 48, 2", "torch.randint(20, (2, 7)), torch.randint(20, (2, 5)), torch.tensor([7, 4])"), (4, 5, 6),
    ),
)  # fmt: skip
SCENARIOS = ("my-transformer", "my-translation")  # what a student is given after the last exercise


def names_in(parameters: str) -> list[str]:
    return [name for part in parameters.split(", ") if (name := part.partition("=")[0])]


def exercises_called(words: list[str]) -> list[Exercise]:
    """Return the exercises that these words name. Each is a step's number, name, lesson or file, or `all`."""
    known = {"all": list(COURSE)}
    for each in COURSE:
        names = (str(each.number), f"step{each.number}", each.name, each.lesson, each.file, each.file[:-3])
        known |= {name: [each] for name in names}
    for word in words:
        if word.lower() not in known:
            raise BadInput(f"{word}: there is no such step. Give a number from 1 to {len(COURSE)}, or `all`.")
    return [each for word in words for each in known[word.lower()]]


def exercises_in(path: Path) -> list[Exercise]:
    """Return the exercises that a file answers: by its name, or else by the classes that it defines."""
    if not os.path.isfile(path):  # noqa: PTH113  (Path.is_file may raise)
        raise BadInput(f"{path}: there is no such file.{suggest(path.name, map(str, Path().glob('*.py')))}")
    found = [each for each in COURSE if each.file == path.name] or [each for each in COURSE if each.is_defined_in(path)]
    if not found:
        names = ", ".join(each.class_name for each in COURSE)
        raise BadInput(f"{path}: it defines no class of the course. They are called {names}.")
    return found


def starter(exercise: Exercise, lang: str) -> str:
    earlier = [COURSE[number - 1] for number in exercise.builds_on]
    return say(
        lang,
        "starters.file",
        number=exercise.number,
        title=exercise.title(lang),
        task=say(lang, f"starters.{exercise.name}.task").rstrip(),
        lesson=exercise.lesson,
        file=exercise.file,
        imports="".join(["\n"] * bool(earlier) + [f"from {e.file[:-3]} import {e.class_name}\n" for e in earlier]),
        name=exercise.class_name,
        settings=", ".join(filter(None, ("self", exercise.settings))),
        parts=say(lang, f"starters.{exercise.name}.parts"),
        inputs=exercise.inputs,
        sizes=exercise.example[0],
        example=exercise.example[1],
    )


def write_new(path: Path, content: str) -> bool:
    """Write a file unless something is there already, and return whether it was written."""
    if os.path.lexists(path):
        return False
    write_text(path, content, NEW)
    return True


def write_scenarios(solution: Path, lang: str) -> list[Path]:
    """Write the scenarios for this file's Transformer that the current folder lacks, and return their paths."""
    model = json.dumps(f"{solution.as_posix()}:{COURSE[-1].class_name}", ensure_ascii=False)
    texts = {Path(f"{name}.yaml"): say(lang, f"starters.{name}", model=model) for name in SCENARIOS}
    return [path for path, content in texts.items() if write_new(path, content)]
