"""A short tour of edgeckpt on a real LangGraph agent."""

from importlib import import_module
from pathlib import Path
from tempfile import TemporaryDirectory

from edgeckpt.errors import EdgeError
from edgeckpt.storage import absolute
from edgeckpt.system.files import translate_os_errors

__all__ = ["run"]

_EXTRA_MODULES = ("langgraph.graph", "langgraph.prebuilt", "langgraph.checkpoint.sqlite")


def run(path: str | None = None) -> None:
    """Print the tour. Its database is kept only if `path`, a new or empty directory, is given.

    Raises `EdgeError` if one of the tour's own checks fails.
    """
    _require_extra()
    from edgeckpt.demo import tour  # It imports the packages of the demo extra.

    if path is None:
        with TemporaryDirectory(prefix="edgeckpt-demo-") as name:
            tour.show(Path(name), kept=False)
    else:
        tour.show(_empty_directory(path), kept=True)


def _require_extra() -> None:
    for name in _EXTRA_MODULES:
        try:
            import_module(name)
        except ModuleNotFoundError as error:
            raise EdgeError(
                f"The demo needs {error.name}, which is not installed. Install the demo extra: "
                "pip install 'edgeckpt[demo]', or pip install '.[demo]' in a checkout."
            ) from error


def _empty_directory(path: str) -> Path:
    directory = Path(absolute(path))
    with translate_os_errors(str(directory)):
        if directory.exists() and (not directory.is_dir() or any(directory.iterdir())):
            raise EdgeError(
                f"{directory} already holds data, which the demo leaves alone. "
                "Give a new or empty directory, or no path at all."
            )
    return directory
