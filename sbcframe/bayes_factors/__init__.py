"""Checking Bayes factors, as SBC of a mixture of the models."""
