"""Profile penalized likelihoods, for tests and intervals under separation."""
