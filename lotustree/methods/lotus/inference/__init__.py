"""Resampling and tests that depend on LOTUS's node models."""
