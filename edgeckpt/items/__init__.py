"""The store's records and indexes. docs/store.md gives their layout."""
