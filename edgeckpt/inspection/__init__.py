"""Looking inside a database without the classes of its data, and choosing what to remove."""
