"""The notebook display of a `Diff`, for as long as that class does not derive from `Displayed`."""

from .display import Displayed


def page_html(traces: object, diff: object) -> str:
    return Displayed.to_html(diff)
