"""`export_to`: write threads and store items to one portable file."""
