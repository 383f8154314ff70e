"""The parameter count of each part of a model, with its arithmetic."""

from collections.abc import Iterator
from typing import Any

from rich.console import Group, RenderableType
from rich.table import Table

from ..read.params import Part
from ..text import say
from .output import Paragraph, text


def _outline(part: Part) -> tuple[Any, ...]:
    return part.type, part.arithmetic, tuple(part.shared), tuple(map(_outline, part.children))


def _sum(part: Part, lang: str) -> str:
    total = f"{part.total:,}"
    words = [total if part.arithmetic in ("", total) else f"{part.arithmetic} = {total}"]
    words += [say(lang, "view.params.shared", names=", ".join(part.shared))] * bool(part.shared)
    return "; ".join(words + [say(lang, "view.params.lazy")] * part.unshaped)


def _rows(part: Part, level: int, lang: str) -> Iterator[tuple[str, str, str]]:
    """Yield a part's rows. A repeat of an earlier sibling is not opened, and layers without parameters are left out."""
    name = part.path.rpartition(".")[2]
    yield "  " * level + (name or part.type), part.type if name else "", _sum(part, lang)
    first: dict[tuple[Any, ...], str] = {}
    for child in part.children if part.total else ():
        name = child.path.rpartition(".")[2]
        twin = first.setdefault(_outline(child), name)
        if twin != name and child.children:
            yield "  " * (level + 1) + name, child.type, f"{child.total:,} ({say(lang, 'view.params.same', name=twin)})"
        elif child.total or child.shared or child.unshaped or (child.children and level == 0):
            yield from _rows(child, level + 1, lang)


def params_table(root: Part, lang: str) -> RenderableType:
    table = Table(box=None, pad_edge=False)
    for heading in (say(lang, "view.params.part"), "", say(lang, "view.params.count")):
        table.add_column(heading, overflow="fold")
    for name, kind, count in _rows(root, 0, lang):
        table.add_row(text(name, "bold"), text(kind, "dim"), text(count))
    closing = say(lang, "view.params.total", total=root.total)
    if root.trainable != root.total:
        closing += " " + say(lang, "view.params.frozen", trainable=root.trainable)
    return Group(table, "", Paragraph(closing, "bold"))


def params_data(root: Part) -> dict[str, Any]:
    def parts(part: Part) -> Iterator[dict[str, Any]]:
        yield {"name": part.path, "type": part.type, "count": part.total, "arithmetic": part.arithmetic}
        for child in part.children:
            yield from parts(child)

    return {"total": root.total, "trainable": root.trainable, "parts": list(parts(root))}
