"""Simulation studies that the tests and the benchmarks share."""
