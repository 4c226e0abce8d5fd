"""`import_from`: read an export, or another saver's files, into a database."""
