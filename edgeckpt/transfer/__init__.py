"""Moving threads and store items between databases, files and other savers."""
