"""The limits that edgeckpt states. Past one, a call is refused and nothing is stored."""

# One serialized value. It is held in memory several times over while it is stored or read, so
# this is far above real use; it also bounds what a damaged length field can make us allocate.
MAX_VALUE_BYTES = 1 << 30

# Lists, tuples and dicts inside one another, counted afresh inside each object, whose own
# wrapping takes two levels. ormsgpack enforces this as it packs, and unpacks four times as many.
MAX_CONTAINER_DEPTH = 255

# Objects (dataclasses, sets, `Send`s, messages, ...) inside one another. LangGraph sets no bound,
# and overflows the C stack. Each object costs a few Python frames and a copy of its bytes.
# The C stack that we need does not grow with their number: see `serde/stock.py`.
MAX_OBJECT_DEPTH = 32
