"""`restore`: putting a backup, or some of its threads, in the place of what a database has."""
