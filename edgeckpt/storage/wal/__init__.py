"""The write-ahead log: the rows that calls have changed since they were last folded into LMDB."""
