"""The three methods, each with its model, search, estimation and results."""
