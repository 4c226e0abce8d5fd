"""Removing old data.

A checkpoint is removed in two steps: `tombstones` marks it as deleted, which is cheap, and later
garbage collection (GC, in `garbage`) frees its rows and bytes. `removal` runs both in commits that
fit on a full disk. Besides a user's call, three things remove data: a put under `keep_last`
(`on_put`), the periodic `sweep`, and eviction when a write meets the size cap (`cap`).
Eviction starts with the entries of the `cache`.

GC removes `dead_rows`, marks the `roots` that remain, and drops all other bytes. A short thread
takes one transaction. A long one takes many `steps`, run by `incremental`.

To add a retention rule, add a field in `policy.py` and a `Rule` in `rules.py`. Sweeps apply it.
"""
