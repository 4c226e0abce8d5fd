"""`push`: send what is new to Postgres, or to any other saver."""
