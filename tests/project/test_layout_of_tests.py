"""Tests share code, and reach files and internals, only through their support modules."""

import ast
import re
from pathlib import Path

TESTS = Path(__file__).parents[1]
SOURCES = {str(file.relative_to(TESTS)): file.read_text() for file in TESTS.rglob("*.py")}


def files_with(pattern):
    return sorted(name for name, text in SOURCES.items() if re.search(pattern, text))


def imported_by(text):
    for node in ast.walk(ast.parse(text)):
        if isinstance(node, ast.Import | ast.ImportFrom):
            for alias in node.names:
                yield f"{getattr(node, 'module', None) or ''}.{alias.name}"


def test_no_test_module_is_imported():
    found = [
        (name, imported)
        for name, text in SOURCES.items()
        for imported in imported_by(text)
        if ".test_" in f".{imported}"
    ]
    assert found == []


def test_no_test_module_is_named_for_a_child_process():
    assert files_with(r"\btests[\w.]*(\.| import [\w, (]*\b)test_") == []


def test_only_the_disk_module_names_the_data_file():
    assert files_with(r"data\.mdb|\bDATA[_]FILE\b") == ["support/disk.py"]


def test_only_the_internals_module_takes_the_database_out_of_its_owner():
    assert files_with(r"""[."']_db\b""") == ["support/internals.py"]
