"""Our reading of the serializer's extension types, held against the installed LangGraph."""

import subprocess
import sys
from uuid import UUID

import pytest
from langgraph.checkpoint.serde import jsonplus

from edgeckpt.compat import ext
from edgeckpt.compat.private import DeltaSnapshot
from tests.support import versions

dumps = jsonplus.JsonPlusSerializer().dumps_typed


@versions.needs("delta")
def test_the_codes_are_langgraphs():
    assert ext.ONE_ARGUMENT == jsonplus.EXT_CONSTRUCTOR_SINGLE_ARG
    assert ext.POSITIONAL == jsonplus.EXT_CONSTRUCTOR_POS_ARGS
    assert ext.KEYWORDS == jsonplus.EXT_CONSTRUCTOR_KW_ARGS
    assert ext.METHOD == jsonplus.EXT_METHOD_SINGLE_ARG
    for name in ("PYDANTIC_V1", "PYDANTIC_V2", "NUMPY_ARRAY", "DELTA_SNAPSHOT"):
        assert getattr(ext, name) == getattr(jsonplus, f"EXT_{name}")


@versions.needs("delta")
def test_only_an_object_is_decoded_as_one():
    value = UUID(int=1)
    assert ext.decode(ext.parse(dumps(value))) == (ext.ONE_ARGUMENT, "uuid", "UUID", value.hex)
    for other in (["uuid", "UUID", value.hex], DeltaSnapshot([1, 2, 3])):
        assert ext.decode(ext.parse(dumps(other))) is None


@pytest.mark.parametrize("size", [0, 1, 2, 3, 7, 15, 300, 70_000])
@versions.needs("delta")
def test_a_snapshot_is_recognized_in_every_length_format(size):
    assert ext.is_snapshot(dumps(DeltaSnapshot("x" * size)))
    assert not ext.is_snapshot(dumps({"x" * size}))


@pytest.mark.parametrize("data", [b"", b"\xc7", b"\xc9\x00\x00"])
def test_a_value_that_is_cut_short_is_no_snapshot(data):
    assert not ext.is_snapshot(("msgpack", data))


def test_reading_stored_values_loads_neither_langchain_nor_langgraph():
    program = """
import sys
from edgeckpt.compat import channels, ext, filters, plain, routing, schema, serialized
print(*(name for name in sys.modules if name.startswith("lang")))
"""
    assert subprocess.check_output([sys.executable, "-c", program], text=True).split() == []
