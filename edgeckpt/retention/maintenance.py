from typing import Any


def compact(db: Any, timeout: float) -> None:
    db.flush()
    db.engine.compact(timeout)
