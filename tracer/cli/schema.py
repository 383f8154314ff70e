"""`trace schema`."""

import json


def command() -> None:
    """Print the JSON Schema of scenario files, for an editor to check and complete them."""
    from ..scenario.schema import json_schema

    print(json.dumps(json_schema(), indent=2))
