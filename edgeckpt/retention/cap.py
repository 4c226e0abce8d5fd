from edgeckpt.engine.engine import Engine
from edgeckpt.errors import StorageFullError


def make_room(engine: Engine) -> None:
    raise StorageFullError(f"{engine.path} has reached its size cap.")
