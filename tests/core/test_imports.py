"""The layers in pyproject.toml order the folders. This orders the files inside them too."""

from graphlib import TopologicalSorter

import grimp


def test_no_import_leads_in_a_circle():
    graph = grimp.build_graph("tracer", exclude_type_checking_imports=True, cache_dir=None)
    imports = {module: graph.find_modules_directly_imported_by(module) for module in graph.modules}
    assert "tracer.views.sheets" in imports["tracer.api"]  # an import inside a function counts
    TopologicalSorter(imports).prepare()  # raises CycleError, which lists the circle
