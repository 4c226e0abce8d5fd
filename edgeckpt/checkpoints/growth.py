"""Hourly samples of the database's size, from which `stats` tells how fast it grows."""

from edgeckpt.storage import Transaction, encoding
from edgeckpt.storage.tables import CATALOG

HOUR, DAY = 3600, 86_400
_KEY = b"!growth"


def samples(txn: Transaction, now: float) -> list[tuple[int, int]]:
    """(date, live bytes) since the newest sample that is a day old, without any dated after now."""
    row = txn.get(CATALOG, _KEY)
    past = [sample for sample in (encoding.unpack(row) if row else ()) if sample[0] <= now]
    return past[max(0, sum(date <= now - DAY for date, _ in past) - 1) :]


def sample(txn: Transaction, now: float) -> None:
    kept = samples(txn, now)
    if not kept or now - kept[-1][0] >= HOUR:
        txn.put(CATALOG, _KEY, encoding.pack([*kept, (int(now), txn.live_bytes())]))
