"""A LangGraph release that lacks one of the private names that we use leaves the store working."""

import subprocess
import sys

import pytest

from tests.support import versions

TYPES = ["_DeltaSnapshot", "_Transcript", "_TranscriptEntry", "_TranscriptRef", "_TranscriptWrite"]
SERIALIZER_PARTS = [
    "_msgpack_default",
    "_msgpack_enc",
    "_msgpack_ext_hook",
    "_option",
    "_unpack_ext_hook",
]

# The name is changed in LangGraph's source as that is imported, so LangGraph itself still works.
PROGRAM = r"""
import re, sys
from importlib.machinery import SourceFileLoader

path, name = sys.argv[1:]
get_code, renamed = SourceFileLoader.get_code, []

def without_the_name(loader, module):
    if not module.startswith("langgraph."):
        return get_code(loader, module)
    source, count = re.subn(rf"\b{name}\b", "_renamed", loader.get_source(module))
    renamed.append(count)
    return compile(source, loader.path, "exec")

SourceFileLoader.get_code = without_the_name

from langchain_core.messages import HumanMessage
from edgeckpt import EdgeStore

value = {"text": "x" * 500, "tags": {"a"}, "messages": [HumanMessage("hello", id="1")]}
with EdgeStore(path) as store:
    store.put(("notes",), "key", value)
with EdgeStore(path) as store:
    assert store.get(("notes",), "key").value == value
    assert [item.value for item in store.search(("notes",))] == [value]
    store.delete(("notes",), "key")
    assert store.get(("notes",), "key") is None
assert any(renamed)

try:
    from edgeckpt import EdgeSaver
except ImportError as error:
    print(error)
"""
OTHERS = [pytest.param(name, marks=pytest.mark.slow) for name in TYPES[1:] + SERIALIZER_PARTS[1:]]


@pytest.mark.slow
@pytest.mark.parametrize("name", [TYPES[0], SERIALIZER_PARTS[0], *OTHERS])
def test_the_store_works_and_the_saver_names_what_it_lacks(tmp_path, name):
    if name in TYPES:
        versions.require("delta" if name == "_DeltaSnapshot" else "transcript")
    command = [sys.executable, "-c", PROGRAM, tmp_path / "db", name]
    refusal = subprocess.check_output(command, text=True)
    if name in TYPES:
        assert repr(name) in refusal and "install langgraph-checkpoint" in refusal
    else:
        assert refusal == ""
