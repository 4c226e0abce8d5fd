"""Choosing between a C module and its Python twin."""

import os
from importlib import import_module
from importlib.util import find_spec
from typing import Any


def load(name: str) -> Any:
    """The C module `name`, or None if it is not built or `EDGECKPT_PURE=1` selects the twins.

    A module that is there but does not load is an error, not a reason to run slowly in silence.
    """
    if os.environ.get("EDGECKPT_PURE") == "1" or find_spec(name) is None:
        return None
    return import_module(name)
