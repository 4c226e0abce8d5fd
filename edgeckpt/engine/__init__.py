"""Transactions, commits and files. The only package that imports lmdb."""
