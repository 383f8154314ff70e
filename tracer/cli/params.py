"""`trace params`."""

import sys

from .common import JsonOption, LangOption, Language, RunOption, ScenarioArgument, SetOption, TextOrJson
from .sources import is_trace, traces_of


def command(
    scenario: ScenarioArgument,
    overrides: SetOption = None,
    run: RunOption = None,
    format: JsonOption = TextOrJson.table,
    lang: LangOption = Language.en,
) -> None:
    """Count the parameters of a scenario's model, or of a saved trace's, with the arithmetic."""
    from ..read.params import count_parameters
    from ..views.output import console, to_json
    from ..views.params import params_data, params_table

    if is_trace(scenario):
        modules = traces_of(scenario, overrides or (), run)[0].modules
    else:
        from ..scenario.loader import load_scenario

        chosen = load_scenario(scenario, overrides or (), run)[0]

        from ..capture.tree import Tree
        from ..run.model import build_model

        modules = Tree(build_model(chosen)).describe()
    root = count_parameters(modules)
    if format is TextOrJson.json:
        sys.stdout.write(to_json(params_data(root)))
    else:
        console().print(params_table(root, lang))
