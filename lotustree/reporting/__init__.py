"""Summaries, tables and metrics, computed from plain records."""
