"""Threads, checkpoints, pending writes and transcripts, as serialized values in the tables."""
