"""What every part of the scenario schema has in common."""

from pydantic import BaseModel, ConfigDict


class Section(BaseModel):
    """A mapping of known keys. A field's docstring is its description in the published JSON Schema."""

    model_config = ConfigDict(extra="forbid", defer_build=True, use_attribute_docstrings=True)
