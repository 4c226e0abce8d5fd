"""The data file: LMDB's transactions, and the only code that knows its pages."""
