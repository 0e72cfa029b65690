"""Array-level growth and estimation of MLRP trees."""
