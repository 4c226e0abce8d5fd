"""Finding damage, and saving what it has spared."""
