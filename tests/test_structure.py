"""The rules of docs/architecture.md that the import layers do not cover."""

import ast
import graphlib
from collections import Counter
from pathlib import Path

import grimp

SOURCE = Path(__file__).parents[1] / "fleet"
FLEET_TYPES = {"dag", "worktree", "iterative", "autoresearch"}


def nodes_in(*packages):
    files = (path for package in packages for path in (SOURCE / package).rglob("*.py"))
    return [(path.name, node) for path in files for node in ast.walk(ast.parse(path.read_text()))]


def test_no_modules_import_each_other():
    imports = grimp.build_graph("fleet", cache_dir=None)
    order = graphlib.TopologicalSorter(
        {name: imports.find_modules_directly_imported_by(name) for name in imports.modules}
    )
    assert set(order.static_order()) == imports.modules  # a circle raises CycleError, which names it


def test_no_class_name_has_two_meanings():
    names = Counter(node.name for _, node in nodes_in("") if isinstance(node, ast.ClassDef))
    assert [name for name, times in names.items() if times > 1] == []


def asks_for_the_type(node):
    if isinstance(node, ast.Compare):
        return any(isinstance(each, ast.Constant) and each.value in FLEET_TYPES for each in ast.walk(node))
    if not isinstance(node, ast.Attribute):
        return False
    of_the_plan = ast.unparse(node.value).endswith(("plan", "launch"))
    return of_the_plan and node.attr in ("type", "is_loop", "stop_when", "problem", "reviewer")


def test_nothing_below_the_presets_asks_which_type_of_fleet_it_is_in():
    below = nodes_in("tasks", "engine", "hosts", "repo", "runner", "sandbox", "agents", "base")
    assert [(file, ast.unparse(node)) for file, node in below if asks_for_the_type(node)] == []
    assert any(asks_for_the_type(node) for _, node in nodes_in("views"))
