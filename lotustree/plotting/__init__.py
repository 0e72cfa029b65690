"""Figures, drawn from plain records. Import these modules lazily."""
