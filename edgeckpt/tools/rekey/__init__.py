"""`rekey`: encrypting a database with a new key."""
