"""`%%trace` and `%%trace check`, for one cell of a notebook."""

import inspect
import shlex
from pathlib import Path
from typing import Any

from IPython.core.error import UsageError
from IPython.core.magic_arguments import MagicArgumentParser
from IPython.display import display

from .. import limits
from ..run.notebook import Cell
from ..text import LANGUAGES, say
from ..views.check import check_report
from ..views.failure import failure
from ..views.output import to_string
from .checks import check_moments
from .loops import Loops
from .overview import overview
from .session import run
from .sources import cell_part

_parser = MagicArgumentParser("%%trace")
_parser.add_argument("command", nargs="?", choices=("run", "check"), default="run")
_parser.add_argument("--to-end", action="store_true")
_parser.add_argument("--lang", choices=LANGUAGES, default="en")


def register(shell: Any) -> None:
    def trace(line: str, cell: str) -> None:
        """%%trace [check] [--to-end] [--lang zh]

        Run this cell and show the first moment of its model, or check that model. `_traces` then holds every moment.
        """
        options, loops = _parser.parse_args(shlex.split(line, comments=True)), Loops()
        checks, lang = options.command == "check", options.lang
        name = " ".join(shell.compile.format_code_name(_callers_file(shell)) or ["Cell"])
        part = cell_part(shell, Cell(name, f"\n{cell}"), loops)  # the magic's own line is the first
        seconds = None if options.to_end else limits.SCRIPT_SECONDS
        outcome = run(name, [part], loops, seconds, checks, Path("outputs", "cell.shortened").absolute())
        print(to_string(overview(outcome, lang)), end="")
        traces = {moment.name: moment.trace for moment in outcome.moments}
        shell.user_ns["_traces"] = traces
        if outcome.error is not None:
            print(*(to_string(view) for each in traces.values() if (view := failure(each, lang))), end="")
            raise outcome.error
        if not traces:
            raise UsageError(say(lang, "script.no-model-cell"))
        if checks:
            reports = [to_string(check_report(report, lang)) for report in check_moments(outcome, outcome.moments)]
            print(*reports or [say(lang, "script.no-experiment", name=name)], sep="\n", end="")
        else:
            display(next(iter(traces.values())))

    shell.register_magic_function(trace, "cell")


def _callers_file(shell: Any) -> str:
    """Return the file of the cell that is running."""
    return next((each.filename for each in inspect.stack(0) if each.frame.f_globals is shell.user_global_ns), "")
