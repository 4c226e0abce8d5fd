"""Measurements of edgeckpt beside other savers and stores. Run `python -m benchmarks`."""
