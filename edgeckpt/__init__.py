"""Compact, power-safe LangGraph persistence for small devices."""
