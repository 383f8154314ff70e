"""Both languages say the same things."""

import re
from pathlib import Path

import pytest

import tracer.text
from tracer.text import catalogue, printable, say

TOPICS = sorted({path.stem for path in Path(tracer.text.__file__).parent.glob("*/*.toml")})


def fields(entry):
    """The entry's keys, with the set of placeholders in the place of each text."""
    if isinstance(entry, dict):
        return {key: fields(item) for key, item in entry.items()}
    return [fields(item) for item in entry] if isinstance(entry, list) else set(re.findall(r"\{([\w.]+)", str(entry)))


@pytest.mark.parametrize("topic", TOPICS)
def test_keys_and_placeholders_agree(topic):
    assert fields(catalogue("zh", topic)) == fields(catalogue("en", topic))


def test_one_of_a_thing_is_singular():
    assert [say("en", "diff.view.run", model="[s]", steps=count) for count in (1, 2)] == ["[s], 1 step", "[s], 2 steps"]


@pytest.mark.parametrize("topic", TOPICS)
def test_every_plural_ending_has_its_count(topic):
    text = str(catalogue("en", topic))
    assert text.count("[s]") == len(tracer.text._COUNTED.findall(text))


def test_control_characters_are_spelt_out():
    assert printable("a\x1b[31m\r\u202e猫\n") == "a\\x1b[31m\\r\\u202e猫\n"
