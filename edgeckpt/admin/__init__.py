"""What the saver, the store and the tools share: opening, compaction, the cap, statistics."""
