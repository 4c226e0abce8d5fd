"""Each layer imports only from those below it."""

import ast
import subprocess
import sys
from pathlib import Path

import edgeckpt

PACKAGE = Path(edgeckpt.__file__).parent

# From the bottom up. A dotted name takes a module out of its package's layer.
LAYERS = [
    {"errors", "keys", "limits", "clock", "filters", "background", "langgraph_names"},
    {"codec", "delta", "serde"},
    {"engine", "serializer"},
    {"values", "timeline"},
    {"checkpoints", "items"},
    {"retention", "translate", "walks"},
    {"database"},
    {"retention.sweep", "retention.maintenance", "integrity", "stats"},
    {"resource"},
    {"saver", "store"},
    {"transfer", "inspection", "demo"},
    {"cli"},
    {"__init__", "__main__"},
]
HEIGHT = {name: height for height, names in enumerate(LAYERS) for name in names}


def imports():
    for file in PACKAGE.rglob("*.py"):
        module = ".".join(file.relative_to(PACKAGE).with_suffix("").parts)
        for node in ast.walk(ast.parse(file.read_text())):
            if isinstance(node, ast.Import | ast.ImportFrom):
                stem = f"{node.module}." if isinstance(node, ast.ImportFrom) else ""
                yield from ((module, stem + alias.name) for alias in node.names)


def part_of(module):
    dotted = ".".join(module.split(".")[:2])
    return dotted if dotted in HEIGHT else module.split(".")[0]


def test_imports_only_go_down():
    upward = []
    for module, imported in imports():
        name = imported.removeprefix("edgeckpt.")
        if name != imported:
            user, used = part_of(module), part_of(edgeckpt._HOMES.get(name, name))
            used = "errors" if used.endswith("Error") else used
            if used != user and HEIGHT[used] >= HEIGHT[user]:
                upward.append((module, imported))
    assert upward == []


def test_only_the_engine_opens_our_files_with_lmdb():
    users = {module for module, imported in imports() if imported.split(".")[0] == "lmdb"}
    assert {user for user in users if not user.startswith("engine.")} == {"transfer.from_lmdb"}


def test_private_langgraph_names_come_in_through_one_module():
    users = {module for module, name in imports() if name.startswith("lang") and "._" in name}
    assert users == {"langgraph_names"}


def test_the_library_loads_none_of_click_rich_and_numpy():
    program = """
import sys
from edgeckpt import *
print(*{"click", "rich", "numpy"} & sys.modules.keys())
"""
    blocked = "import sys; sys.modules.update(click=None, rich=None, numpy=None)\n"
    subprocess.run([sys.executable, "-c", blocked + program], check=True, capture_output=True)
    bare = program.replace("from edgeckpt import *", "import edgeckpt")
    assert subprocess.check_output([sys.executable, "-c", bare], text=True).split() == []
