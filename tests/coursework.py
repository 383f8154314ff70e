"""Solutions to the course in four styles, and a way to plant a mistake in one."""

import shutil
from pathlib import Path

from tracer.learn.course import COURSE
from tracer.learn.examine import examine
from tracer.learn.host import Host

SOLUTIONS = Path(__file__).parent / "learn" / "solutions"
STYLES = ("plain", "library", "bare", "loops")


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
    return examine(exercise, path, Host().answer)
