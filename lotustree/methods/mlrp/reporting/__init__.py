"""The summary, evaluation and plots of an MLRP tree."""
