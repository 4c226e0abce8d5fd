"""A short tour of edgeckpt on a real LangGraph agent."""
