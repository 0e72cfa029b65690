"""Array-level search of the CART-logit hybrid: growth, logistic fits and pruning."""
