"""What each page reads. A page is a function from a `Visit` to its template's variables."""
