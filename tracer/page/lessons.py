"""The index of a folder of lesson pages."""

from typing import Any

from ..scenario.shipped import groups
from ..text import say
from ..views.lesson_table import in_language
from .html import render


def index(titles: dict[str, Any], lang: str) -> str:
    """Return a page that links to NAME.html for each name in `titles`, in teaching order."""
    listed = [
        (group.title[lang], [(name, in_language(titles[name], lang)) for name in group.names if name in titles])
        for group in groups()
    ]
    title, lead = (say(lang, f"page.lessons.{key}") for key in ("title", "lead"))
    return render("lessons.html", lang=lang, groups=[group for group in listed if group[1]], title=title, lead=lead)
