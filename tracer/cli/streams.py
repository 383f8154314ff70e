"""Standard output and error as they are found: closed, full, or unable to encode what we print."""

import codecs
import io
import os
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import typer

# For a console that lacks these signs. One cell each where they stand in a grid or a drawing.
_STAND_INS = {
    **dict(zip("−×·░▒▓█→←↑↓▸►◄▼⋮─│“”’", '-*.:+*#><^v>><v:-|""\'', strict=True)),
    **dict.fromkeys("┌┐└┘├┤┬┴┼╭╮╰╯", "+"),
    **{"✓": "ok", "✗": "X", "…": "...", "±": "+/-", "≈": "~", "≠": "!=", "≤": "<=", "≥": ">="},
    **{"√": "sqrt ", "∞": "inf", "ε": "eps", "ᵀ": "^T", "²": "^2", "³": "^3"},
}


def _stand_in(error: UnicodeError) -> tuple[str, int]:
    assert isinstance(error, UnicodeEncodeError)
    signs = error.object[error.start : error.end]
    return "".join(_STAND_INS.get(sign) or ascii(sign)[1:-1] for sign in signs), error.end


codecs.register_error("stand-in", _stand_in)


@contextmanager
def tolerant() -> Iterator[None]:
    """Keep printing from failing for a character, and Python from complaining of a closed stream when it exits."""
    for name in ("stdout", "stderr"):
        if getattr(sys, name) is None:
            setattr(sys, name, Path(os.devnull).open("w"))  # noqa: SIM115
        if isinstance(stream := getattr(sys, name), io.TextIOWrapper):
            stream.reconfigure(errors="stand-in")
    try:
        yield
    finally:
        for stream in (sys.stdout, sys.stderr):
            try:
                stream.flush()
            except OSError:
                os.dup2(os.open(os.devnull, os.O_WRONLY), stream.fileno())


@contextmanager
def ending_with_its_reader() -> Iterator[None]:
    """End quietly when a pipe closes, as in `trace show … | head`. typer's own status of 1 would mean a finding."""
    try:
        try:
            yield
        finally:
            sys.stdout.flush()
    except BrokenPipeError:
        raise typer.Exit(0) from None
