"""Serialized values, kept as lists of ranges into a thread's append-only stream."""
