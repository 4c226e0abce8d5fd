"""Fault tests. docs/reliability.md gives the method; EDGECKPT_FAULTS=full runs the full counts."""
