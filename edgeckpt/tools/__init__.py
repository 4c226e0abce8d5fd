"""Work on a database that needs none of the user's classes. One folder for each task."""
