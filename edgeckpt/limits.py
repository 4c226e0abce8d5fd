"""The limits that edgeckpt states. Past one, a call is refused and nothing is stored."""

# One serialized value. It is held in memory several times over while it is stored or read, so
# this is far above real use; it also bounds what a damaged length field can make us allocate.
MAX_VALUE_BYTES = 1 << 30
