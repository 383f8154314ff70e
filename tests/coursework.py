"""Solutions to the course in four styles, and a way to plant a mistake in one."""

import pickle
import shutil
from pathlib import Path
from unittest.mock import patch

import torch

from tracer.learn import examine, weights
from tracer.learn.course import COURSE
from tracer.learn.host import Host

SOLUTIONS = Path(__file__).parent / "learn" / "solutions"
STYLES = ("plain", "library", "bare", "loops")
_LAYOUTS, _PASSES = {}, {}


def hand_in(folder, style="plain", *edits):
    """Copies a style into the folder, with each (old, new) made once. Gives the file of each step, by number."""
    folder.mkdir(parents=True, exist_ok=True)
    sources = [SOLUTIONS / (f"plain/{each.file}" if style == "plain" else f"{style}.py") for each in COURSE]
    files = {number: Path(shutil.copy(source, folder)) for number, source in enumerate(sources, 1)}
    for old, new in edits:
        file = next(file for file in files.values() if old in file.read_text())
        file.write_text(file.read_text().replace(old, new, 1))
    return files


def examine_here(exercise, path):
    """Checks a file with both ends in this process. They exchange the same messages as two processes do."""
    host = Host()

    def exchange(request):
        with torch.random.fork_rng([]):  # as if the host had a process of its own
            return host.answer(request)

    with patch.object(weights, "_layout_of", shared_layout), patch.object(examine, "_result_for", remembered):
        return pickle.loads(pickle.dumps(examine.examine(exercise, path, exchange)))


def remembered(exercise, path, exchange, check=examine._result_for):
    """Checks right files only once. Blaming a line checks the earlier steps again, and most tests share those."""
    files = {path, *(path.with_name(each.file) for each in COURSE[: exercise.number])}
    key = exercise, frozenset(file.read_bytes() for file in files if file.exists())
    result = _PASSES.get(key) or check(exercise, path, exchange)
    return _PASSES.setdefault(key, result) if result.status == "passed" else result


def shared_layout(reference, inputs, read=weights._layout_of):
    """Reads where the reference's weights lie once for each size. No solution has a part in that."""
    key = type(reference), tuple(weight.shape for weight in reference.parameters())
    if key not in _LAYOUTS:
        _LAYOUTS[key] = read(reference, inputs)
    return _LAYOUTS[key]
