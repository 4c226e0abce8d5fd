"""A serializer with a cipher."""

from langgraph.checkpoint.serde.encrypted import EncryptedSerializer


def encrypted(key=b"k" * 16):
    return EncryptedSerializer.from_pycryptodome_aes(key=key)
