"""Multinomial logistic regression with recursive partitioning (Ninaber)."""
