"""Score tests of whether coefficients differ between groups of rows, or at a cut."""
