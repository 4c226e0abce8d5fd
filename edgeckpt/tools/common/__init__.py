"""What export, import and push have in common."""
