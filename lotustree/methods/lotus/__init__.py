"""LOTUS: Chan and Loh's logistic regression tree."""
