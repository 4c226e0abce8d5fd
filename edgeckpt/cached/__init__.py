"""The rows of the cache's entries, as bytes. `edgeckpt.cache` turns them into objects."""
