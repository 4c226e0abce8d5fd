"""`import_from`: read an export, or another saver's files, into a database.

`detect` opens the source. Each thread is built in a scratch database (by `replay`, for another
saver's), and `sink` moves it from there into the real one.

To import from one more saver: implement `source.Source` in a new `from_<saver>.py`, recognize its
files in `detect.open_source`, and add its name to `reports.SourceKind`.
"""
