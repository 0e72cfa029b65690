"""Method-independent tree structure, routing, split search, pruning and resampling."""
