"""`Inspector`: look inside a database, and choose threads to remove."""
