"""A directory whose name is not UTF-8, as old media and other locales have them."""

import os

import pytest

import edgeckpt
from edgeckpt import EdgeError, EdgeSaver
from tests.support import cli
from tests.support.graphs import chat, messages, talk


@pytest.fixture
def folder(tmp_path):
    try:
        (folder := tmp_path / os.fsdecode(b"caf\xe9")).mkdir()
    except (OSError, UnicodeError):
        pytest.skip("this file system takes only UTF-8")
    with EdgeSaver(folder / "db") as saver:
        talk(chat(saver), 2)
    return folder


def test_the_library_works_there(folder):
    with EdgeSaver(folder / "db") as saver:
        expected = messages(chat(saver))
        saver.compact()
        saver.backup(folder / "backup")
    edgeckpt.export_to(folder / "backup", folder / "export")
    edgeckpt.import_from(folder / "imported", folder / "export")
    edgeckpt.salvage(folder / "imported", folder / "salvaged")
    with EdgeSaver(folder / "salvaged", readonly=True) as saver:
        assert len(expected) == 4 and messages(chat(saver)) == expected
    with pytest.raises(EdgeError):
        EdgeSaver(folder / "export")


def test_the_command_can_print_the_name(folder):
    assert cli.report("stats", folder / "db")["path"] == str(folder / "db")
    assert "caf" in cli.spawn("backup", folder / "db", folder / "backup").stdout
    assert "caf" in cli.refusal("stats", folder / "missing", code=3)
