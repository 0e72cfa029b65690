"""The hybrid CART-Logit model of Steinberg and Cardell."""
