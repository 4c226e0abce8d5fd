"""Words to ranked hits."""
