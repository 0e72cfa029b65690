"""Inference on fitted trees that does not depend on the method."""
