"""`trace list`."""

from .common import LangOption, Language


def command(lang: LangOption = Language.en) -> None:
    """List the shipped lessons, in teaching order."""
    from rich.table import Table

    from ..scenario.shipped import groups, shipped, shipped_scripts, title_of
    from ..text import say
    from ..views.output import Paragraph, console, text

    out, paths = console(), shipped() | shipped_scripts()
    for group in groups():
        rows = Table.grid(padding=(0, 2, 0, 0))
        rows.add_column(no_wrap=True, min_width=max(map(len, paths)) + 2)
        rows.add_column()
        for name in group.names:
            rows.add_row(text(f"  {name}", "cyan"), Paragraph(title_of(paths[name], lang)))
        out.print(text(group.title[lang], "bold"))
        out.print(rows)
        out.print()
    out.print(Paragraph(say(lang, "scenario.next")))
