"""`salvage`: copy what is intact in a damaged database to a new one."""
