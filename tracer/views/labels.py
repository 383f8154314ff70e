"""What a step is called in the lessons. The wording is data: the `classes` catalogue, keyed by class and step."""

from fnmatch import fnmatchcase
from typing import Any

from ..core.step import Call, Step
from ..core.trace import Trace
from ..text import catalogue


def wording(trace: Trace, module: str, lang: str) -> dict[str, Any]:
    found: dict[str, Any] = catalogue(lang, "classes").get(trace.modules[module].type, {})
    return found


def child_name(call: Call) -> str:
    """Return a call's module as its caller knows it: `blks.block0`."""
    outer = call.parent.module if call.parent else ""
    return call.module.removeprefix(f"{outer}.") if outer else call.module


def own_name(step: Step) -> str:
    """Return a step's name within its module call: `scores`, or for an output its member, such as `[0]`."""
    return step.name.removeprefix(step.call.name).removeprefix(":") if step.call else step.name.removeprefix(":")


def look_up(table: dict[str, str], key: str, name: str) -> str | None:
    """Return the entry whose glob matches `key`, with the last part of `name` filled in."""
    words = next((words for glob, words in table.items() if fnmatchcase(key, glob)), None)
    return words and words.format(name=name.rpartition(".")[2])


def label(trace: Trace, step: Step, lang: str) -> str | None:
    """Return a step's label. A module's output gets it from the calling class, any other step from its own class."""
    call = step.call
    if call is None:
        return None
    if step.role == "output":
        if call.parent is None or own_name(step):
            return None
        return look_up(wording(trace, call.parent.module, lang).get("children", {}), child_name(call), call.module)
    table = wording(trace, call.module, lang).get("steps", {})
    key = own_name(step).partition("#")[0]
    if "{name}" not in table.get(key, ""):
        return look_up(table, key, "")
    # Such a label names the child that ran last.
    earlier = (trace.nodes[index].call for index in range(step.index, -1, -1))
    child = next((other for other in earlier if other and other.parent is call), None)
    return look_up(table, key, child.module) if child else None
