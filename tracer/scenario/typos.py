"""Naming the cause when YAML was typed with tabs, a Chinese input method or a word processor."""

import re

from ruamel.yaml.error import MarkedYAMLError

_LOOKALIKES = dict(zip("、【】“”‘’−–—。", ",[]\"\"''---.", strict=True))
_LOOKALIKES |= {chr(0xFEE0 + code): chr(code) for code in range(0x21, 0x7F)}  # the full-width forms of ASCII
_SPACES = "\u3000\u00a0\u202f\u2009\u200b\ufeff"
_ODD = re.compile(f"[{''.join(_LOOKALIKES)}{_SPACES}]")


def explain_scalar(text: str) -> str | None:
    """Return a message if `text` has a lookalike of YAML's signs that no sentence or file name could explain."""
    found = _ODD.search(text)
    if found is None:
        return None
    sign, before = found[0], text[: found.start()]
    is_key = sign == "：" and re.fullmatch(r"[-\s]*[a-z_][\w.]*\s*", before, re.ASCII | re.IGNORECASE)
    is_file = re.search(r"\.[a-z]{2,}(:\w+)?$", text) and not is_key
    if not (is_key or _ODD.sub("", text).isascii() or (sign in _SPACES and not before.strip())) or is_file:
        return None
    if sign in _SPACES:
        return f"there is a full-width or special space (U+{ord(sign):04X}) here. Type a plain space."
    wanted = _LOOKALIKES[sign] + " " * (sign in "：，、")
    return f"{sign!r} is a full-width or typographic sign, which YAML reads as text. Type the plain {wanted!r}."


def explain_syntax(error: MarkedYAMLError, lines: list[str]) -> tuple[int, str]:
    """Return the line to blame, counted from 0, and the message."""
    last = min(error.problem_mark.line if error.problem_mark else 0, len(lines) - 1)
    opened = error.context_mark.line if error.context_mark and "block" not in (error.context or "") else last
    for number in range(max(min(opened, last - 1), 0), last + 1):
        code = lines[number].partition(" #")[0]
        if code.startswith("```"):
            return number, "this ``` line is Markdown, not YAML. Remove it and the one at the end."
        if "\t" in code and not code.lstrip().startswith("#"):
            return number, "there is a tab on this line, and YAML takes only spaces. Replace each tab with spaces."
        if not code.lstrip().startswith("#") and (message := explain_scalar(code)):
            return number, message
    problem = (error.problem or error.context or "").strip()
    if "flow" in (error.context or "") or "quoted" in (error.context or ""):
        advice = "Close each bracket and quote, put commas between items, and quote text that holds `:` or `,`."
        return min(opened, last), f"this is not valid YAML: {problem}. {advice}"
    if "simple key" in (error.context or ""):
        return min(opened, last), "this line is not `key: value`. Put a colon and a space after the key."
    advice = "Line up the keys of one level, put a space after each colon, and quote text that holds `: `."
    return min(opened, last), f"this is not valid YAML: {problem}. {advice}"
