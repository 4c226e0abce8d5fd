"""What takes the space."""

from edgeckpt.admin import stats
from edgeckpt.compat.channels import is_control
from edgeckpt.viewer.pages.visit import Context, Visit


def overview(visit: Visit) -> Context:
    report = stats.gather(visit.db, {}, stats.Thresholds())
    channels = [one for one in report["largest_channels"] if not is_control(one["channel"])]
    used, file = report["live_bytes"], report["file_bytes"]
    store = min(report["store_bytes"], used)
    cache = min(report["cache_bytes"], used - store)
    # Each share's class in the style sheet, its name, and its bytes.
    shares = [
        ("threads", "Threads and indexes", used - store - cache),
        ("store", "Memory", store),
        ("cache", "Cache", cache),
        ("spare", "Spare room in the files", max(0, file - used)),
    ]
    return {
        "report": report | {"largest_channels": channels},
        "shares": shares,
        "scale": max(used, file, report["max_bytes"] or 0),
    }
