"""YAML text to a tree in which every value knows its line. It builds plain data only, within the limits."""

import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple

from ruamel.yaml import YAML, events
from ruamel.yaml.error import MarkedYAMLError
from ruamel.yaml.reader import ReaderError

from .. import limits
from ..errors import BadInput
from ..files import read_within
from . import typos

Key = tuple[str | int, ...]
SETTING = " (--set)"  # stands where a line's number would

_WORDS = dict.fromkeys(("", "~", "null", "Null", "NULL", "None"))
_WORDS |= dict.fromkeys(("true", "True", "TRUE"), True) | dict.fromkeys(("false", "False", "FALSE"), False)
_INTEGER = re.compile(r"[-+]?[0-9](_?[0-9]){0,99}")
_FLOAT = re.compile(r"[-+]?(([0-9]+\.?[0-9]*|\.[0-9]+)(e[-+]?[0-9]+)?|\.?inf|\.?nan)", re.IGNORECASE)
_TUPLE = re.compile(r"\([-+.,0-9eE ]*\)(?= *([,\]}#\n]|$))")
_PROSE = ("en", "zh", "title", "text", "chat", "labels", "trace_pair")  # keys whose values are always text


class Node(NamedTuple):
    value: Any  # a scalar, a list of nodes, or a dict of nodes by name
    place: str  # `file:line`

    @property
    def is_setting(self) -> bool:
        """Whether the value was typed on the command line."""
        return self.place.endswith(SETTING)

    def plain(self) -> Any:
        if isinstance(self.value, dict):
            return {key: node.plain() for key, node in self.value.items()}
        return [node.plain() for node in self.value] if isinstance(self.value, list) else self.value

    def child(self, part: str | int) -> "Node | None":
        if isinstance(self.value, list):
            return self.value[int(part)] if str(part) in map(str, range(len(self.value))) else None
        return self.value.get(part) if isinstance(self.value, dict) else None

    def size(self) -> int:
        members = self.value.values() if isinstance(self.value, dict) else self.value
        return 1 + sum(node.size() for node in members) if isinstance(self.value, dict | list) else 1

    def nearest(self, key: Key) -> "Node":
        """Return the node at `key` or, where that is not written, at the nearest key around it."""
        node = self
        for depth, part in enumerate(key):
            child = node.child(part)
            if child is None:
                return node.child(".".join(map(str, key[depth:]))) or node  # a parameter's name has dots
            node = child
        return node

    def blame(self, key: Key, message: str) -> BadInput:
        return BadInput(": ".join(filter(None, (self.nearest(key).place, ".".join(map(str, key))[:200], message))))


def read(path: Path, shown: str) -> Node:
    """Return the document in a file, which messages call `shown`."""
    advice = "Keep large tensors in files of their own: `{file: x.npy}`, `weights: net.safetensors`."
    raw = read_within(path, shown, limits.SCENARIO_BYTES, advice)
    try:
        return parse(raw.decode("utf-8-sig"), f"{shown}:{{line}}")
    except UnicodeDecodeError as error:
        line = raw.count(b"\n", 0, error.start) + 1
        raise BadInput(f"{shown}:{line}: the file is not UTF-8 text. Save it again with the encoding UTF-8.") from None


def parse(text: str, place: str, key: Key = ()) -> Node:
    """Read the value of `key`. `place` starts each message; a `{line}` at its end stands for the line's number."""
    builder = _Builder(place)
    text = text.replace("\r\n", "\n").replace("\r", "\n")
    try:
        return builder.build(YAML(typ="safe", pure=True).parse(_with_square_brackets(text)), key)
    except ReaderError as error:
        line = text.count("\n", 0, error.position)
        message = f"the character U+{error.character:04X} cannot stand in a scenario. Save the file as UTF-8 text."
    except MarkedYAMLError as error:
        line, message = typos.explain_syntax(error, text.split("\n"))
    except (AssertionError, ValueError, OverflowError) as error:  # ruamel, on a bad %YAML line or \U escape
        if isinstance(error, BadInput):
            raise
        line, message = builder.line, f"this is not valid YAML: {error}."
    raise BadInput(f"{builder.place(line)}: {message}")


def _with_square_brackets(text: str) -> str:
    """Turn a shape written `(2, 3)` into `[2, 3]`. Inside braces, YAML would split it at each comma."""
    if not _TUPLE.search(text):
        return text
    characters, depth = list(text), 0
    for token in YAML(typ="safe", pure=True).scan(text):
        depth += (token.id in ("[", "{")) - (token.id in ("]", "}"))
        if depth > limits.SCENARIO_DEPTH:
            break
        if getattr(token, "plain", False) and (found := _TUPLE.match(text, token.start_mark.index)):
            characters[found.start()], characters[found.end() - 1] = "[", "]"
    return "".join(characters)


def _scalar(text: str) -> Any:
    """Read YAML 1.2's plain values, and Python's `None`, `inf` and `nan`. A date stays text."""
    if text in _WORDS:
        return _WORDS[text]
    if _INTEGER.fullmatch(text):
        return int(text)
    if _FLOAT.fullmatch(text):
        return float(re.sub(r"\.(?=[inIN])", "", text))
    return text


@dataclass
class _Anchored:
    node: Node
    values: int
    height: int


class _Builder:
    def __init__(self, place: str) -> None:
        self.template = place
        self.anchors: dict[str, _Anchored] = {}
        self.line = self.values = self.deepest = 0

    def place(self, line: int) -> str:
        stem = self.template.removesuffix("{line}")
        return stem if stem == self.template else f"{stem}{line + 1}"

    def fault(self, key: Sequence[str | int], message: str) -> BadInput:
        return Node(None, self.place(self.line)).blame(tuple(key), message)

    def build(self, stream: Iterator[Any], key: Key) -> Node:
        self.stream = stream
        documents: list[Node] = []
        for event in stream:
            if isinstance(event, events.DocumentStartEvent):
                node = self.node(next(stream), key)
                if documents and node.value is not None:
                    raise self.fault((), "a second document starts here. Remove the `---`; variants go under `runs`.")
                documents += [node] * (node.value is not None)
        return documents[0] if documents else Node(None, self.place(0))

    def grow(self, key: Key, values: int, height: int) -> None:
        self.values += values
        self.deepest = max(self.deepest, len(key) + height)
        if self.deepest > limits.SCENARIO_DEPTH:
            raise self.fault(key[:2], f"values nest more than {limits.SCENARIO_DEPTH} deep. Flatten them.")
        if self.values > limits.SCENARIO_VALUES:
            message = (
                f"its aliases expand the scenario past {limits.SCENARIO_VALUES:,} values. Use a generator or file."
            )
            raise self.fault(key[:2], message)

    def node(self, event: Any, key: Key) -> Node:
        self.line = event.start_mark.line
        place = self.place(self.line)
        if isinstance(event, events.AliasEvent):
            if (anchored := self.anchors.get(event.anchor)) is None:
                raise self.fault(key, f"no `&{event.anchor}` is complete before this alias. If it is text, quote it.")
            self.grow(key, anchored.values, anchored.height)
            return anchored.node
        if event.ctag is not None:
            raise self.fault(key, f"a scenario holds plain data, and no tag such as {event.tag}. Remove the tag.")
        values_before, deepest_before, self.deepest = self.values, self.deepest, 0
        self.grow(key, 1, 0)
        if isinstance(event, events.ScalarEvent):
            prose = any(part in _PROSE for part in key[-3:]) and key[-2:-1] != ("args",) and event.value
            value = event.value if event.style or prose else _scalar(self.checked(event.value, key))
        elif isinstance(event, events.SequenceStartEvent):
            value = [self.node(item, (*key, i)) for i, item in enumerate(self.members())]
        else:
            value = self.mapping(key)
        if event.anchor:
            height = self.deepest - len(key)
            self.anchors[event.anchor] = _Anchored(Node(value, place), self.values - values_before, height)
        self.deepest = max(self.deepest, deepest_before)
        return Node(value, place)

    def members(self) -> Iterator[Any]:
        while not isinstance(event := next(self.stream), events.CollectionEndEvent):
            yield event

    def checked(self, text: str, key: Key) -> str:
        if not text.isascii() and (message := typos.explain_scalar(text)):
            raise self.fault(key, message)
        return text

    def mapping(self, key: Key) -> dict[str, Node]:
        own: dict[str, Node] = {}
        for event in self.members():
            self.line = event.start_mark.line
            if not isinstance(event, events.ScalarEvent):
                raise self.fault(key, "a key must be a word. Look for doubled braces or a stray colon.")
            name, place = self.checked(event.value, key), self.place(self.line)
            if name in own:
                raise self.fault((*key, name), f"this key is written twice (first at {own[name].place}). Keep one.")
            own[name] = self.node(next(self.stream), (*key, name))._replace(place=place)
        merged = own.pop("<<", Node([], ""))
        for other in merged.value if isinstance(merged.value, list) else [merged]:
            if not isinstance(other.value, dict):
                raise Node(None, merged.place).blame(
                    (*key, "<<"), "only a mapping can be merged in. Write `<<: *name`."
                )
            own |= {name: node for name, node in other.value.items() if name not in own}
        return own
