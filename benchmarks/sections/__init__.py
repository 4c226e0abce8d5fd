"""The parts of the benchmark, in the order that they run.

Each module has a `TITLE`, the `TABLES` of figures to print, and `run(bench, section)`, which
measures and judges. Its docstring is printed as the method.
"""

from benchmarks.sections import (
    bounded,
    calls,
    concurrency,
    encoders,
    encryption,
    flush_interval,
    growth,
    memory,
    opening,
    paced_wear,
    retention,
    savers,
    search,
    slow_flush,
    store,
    viewer,
    wear,
)

SECTIONS = {
    "savers": savers,
    "calls": calls,
    "concurrency": concurrency,
    "growth": growth,
    "slow_flush": slow_flush,
    "wear": wear,
    "paced_wear": paced_wear,
    "flush_interval": flush_interval,
    "encryption": encryption,
    "memory": memory,
    "opening": opening,
    "encoders": encoders,
    "retention": retention,
    "bounded": bounded,
    "store": store,
    "search": search,
    "viewer": viewer,
}
