"""`check`: verify every record of a database."""
