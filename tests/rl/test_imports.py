from graphlib import TopologicalSorter

import pytest


def test_no_module_imports_itself_by_any_way_round():
    graph = pytest.importorskip("grimp").build_graph("tightfit", cache_dir=None)
    modules = graph.find_descendants("tightfit.rl")
    imports = {name: graph.find_modules_directly_imported_by(name) for name in modules}
    order = list(TopologicalSorter(imports).static_order())
    assert order.index("tightfit.rl.environment") < order.index("tightfit.rl.mdp")
