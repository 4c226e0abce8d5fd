"""The source keeps to the layers that docs/architecture.md lists."""

import ast
import re
import subprocess
import sys
from graphlib import TopologicalSorter
from pathlib import Path

import pytest

import edgeckpt

PACKAGE = Path(edgeckpt.__file__).parent
ARCHITECTURE = Path(__file__).parents[2] / "docs" / "architecture.md"
TREES = {
    ".".join(file.relative_to(PACKAGE).with_suffix("").parts): ast.parse(file.read_text())
    for file in PACKAGE.rglob("*.py")
}


def heights():
    """The table under "Layers" is the only list of them. Its first row is the top."""
    section = ARCHITECTURE.read_text().partition("\n## Layers\n")[2].partition("\n## ")[0]
    rows = [line.split("|")[1] for line in section.splitlines() if line.startswith("| `")]
    return {
        name.removesuffix(".py").strip("/").replace("/", "."): height
        for height, row in enumerate(reversed(rows))
        for name in re.findall("`(.+?)`", row)
    }


def imports():
    """Each module, with each dotted name that it imports."""
    for module, tree in TREES.items():
        for node in ast.walk(tree):
            if isinstance(node, ast.Import | ast.ImportFrom):
                assert not getattr(node, "level", 0), f"{module} has a relative import"
                stem = f"{node.module}." if isinstance(node, ast.ImportFrom) else ""
                yield from ((module, stem + alias.name) for alias in node.names)


def own_imports():
    """Each module, with each of our modules that it imports from."""
    for module, imported in imports():
        if imported.startswith("edgeckpt."):
            name = imported.removeprefix("edgeckpt.")
            stem = name.rpartition(".")[0]
            candidates = name, f"{name}.__init__", stem, f"{stem}.__init__", "__init__"
            yield module, next(candidate for candidate in candidates if candidate in TREES)


def users_of(*packages):
    return {module for module, imported in imports() if imported.split(".")[0] in packages}


def outside(folders, modules):
    return {module for module in modules if not module.startswith(folders)}


def layer_of(module):
    return ".".join(module.split(".")[: 2 if module.startswith("tools.") else 1])


def test_the_documented_layers_are_the_folders():
    assert {layer_of(module) for module in TREES} - {"tools.__init__"} == heights().keys()


def test_imports_only_go_down():
    height = heights()
    upward = [
        (module, used)
        for module, used in own_imports()
        if layer_of(used) != layer_of(module) and height[layer_of(used)] >= height[layer_of(module)]
    ]
    assert upward == []


def test_no_modules_import_each_other_in_a_circle():
    graph = TopologicalSorter()
    for module, used in own_imports():
        graph.add(module, used)
    graph.prepare()  # raises CycleError


def test_only_one_folder_opens_our_files_with_lmdb():
    assert outside("storage.lmdb.", users_of("lmdb")) == {"tools.importers.from_lmdb"}


def test_only_storage_knows_the_layout_of_a_page():
    parsers = {"storage.lmdb.pages", "storage.lmdb.freelist"}
    assert parsers <= TREES.keys()
    assert outside("storage.", {user for user, used in own_imports() if used in parsers}) == set()


def test_what_differs_between_operating_systems_is_in_one_folder():
    calls = {"fsync", "pread", "pwrite", "posix_fallocate", "statvfs", "register_at_fork", "rename"}
    users = users_of("fcntl", "resource", "atexit", "signal", "subprocess", "mmap") | {
        module
        for module, tree in TREES.items()
        for node in ast.walk(tree)
        if isinstance(node, ast.Attribute) and node.attr in calls
    }
    assert outside(("system.", "demo."), users) == set()  # the demo kills a process of its own


def test_private_langgraph_names_come_in_through_one_folder():
    users = {module for module, name in imports() if name.startswith("lang") and "._" in name}
    assert outside("compat.", users) == set()


@pytest.mark.parametrize(
    "name", ["__start__", "__interrupt__", "__error", "__resume__", "__pregel", "branch:", "join:"]
)
def test_langgraphs_channel_names_are_spelled_in_one_folder(name):
    users = {
        module
        for module, tree in TREES.items()
        for node in ast.walk(tree)
        if isinstance(node, ast.Constant) and str(node.value).lstrip("~").startswith(name)
    }
    assert users
    assert outside(("compat.", "demo."), users) == set()  # the demo is a LangGraph program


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
