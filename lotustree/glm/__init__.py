"""Generalized linear models on arrays: families, the IRLS kernel and Newton solvers."""
