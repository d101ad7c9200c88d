from graphlib import TopologicalSorter

import grimp


def test_no_module_imports_itself_through_others():
    """Imports within functions, and those for type checking, count too."""
    graph = grimp.build_graph("milemark", cache_dir=None)
    modules = graph.modules - {"milemark"}  # it names the public ones, and imports them on use
    assert len(modules) > 100
    imports = {module: graph.find_modules_directly_imported_by(module) for module in modules}
    TopologicalSorter(imports).prepare()  # raises CycleError, with the circle
