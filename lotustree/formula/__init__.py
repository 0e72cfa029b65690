"""Encode a formula and a DataFrame as arrays, for training and for new data."""
