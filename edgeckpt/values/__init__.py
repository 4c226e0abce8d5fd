"""Serialized values, stored so that what they have in common is stored once.

`heap` stores a value: `delta` finds what it shares with earlier ones, the new bytes are appended to
the thread's `stream`, and the value becomes a `rope` of ranges of that stream.
"""
