"""Writing a file so that a failure, a kill or a second writer never leaves it half-written."""

import os
import secrets
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import BinaryIO

from .errors import BadInput


@contextmanager
def replacing(path: str | os.PathLike[str]) -> Iterator[BinaryIO]:
    """A file to write, which takes the place of `path` only once it is complete."""
    target = Path(path).resolve()  # through a link, so that the link stays
    draft = target.parent / f".{secrets.token_hex(8)}.part"
    try:
        if target.exists() and not target.is_file():
            raise BadInput(f"{path}: this is a folder or a device, not a file. Name a file to write.")
        target.parent.mkdir(parents=True, exist_ok=True)
        file = draft.open("xb")
        try:
            with file:
                yield file
            draft.replace(target)
        finally:
            draft.unlink(missing_ok=True)
    except OSError as error:
        raise BadInput(f"{path}: cannot write it: {error.strerror or error}. An earlier file is untouched.") from error


def write_text(path: str | os.PathLike[str], text: str, encoding: str = "utf-8") -> None:
    with replacing(path) as file:
        file.write(text.encode(encoding, errors="backslashreplace"))
