"""Generate a SELECT statement that equals `predict` in three database engines."""
