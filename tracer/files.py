"""Reading a file up to a limit, and writing one so that no failure, kill or second writer leaves it half-written."""

import os
import secrets
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import BinaryIO

from .errors import BadInput


def read_within(path: Path, shown: str, limit: int, advice: str) -> bytes:
    """The whole of a file that messages call `shown`. `advice` is the way out if it has more than `limit` bytes."""
    try:
        with path.open("rb") as file:
            data = file.read(limit + 1)
    except OSError as error:
        raise BadInput(f"{shown}: cannot read it: {error.strerror}. Check its name and folder.") from None
    if len(data) > limit:
        raise BadInput(f"{shown}: it is larger than the limit of {limit:,} bytes. {advice}")
    return data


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
