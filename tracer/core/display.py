"""Display in Jupyter. The HTML is made in page/, far above the classes that are shown, so `api` hands it down."""

from collections.abc import Callable
from typing import Any, ClassVar


class Displayed:
    """A trace, step or diff, which a notebook shows as HTML."""

    __slots__ = ()
    to_html: ClassVar[Callable[[Any], str]]

    def _repr_html_(self) -> str:
        return Displayed.to_html(self)
