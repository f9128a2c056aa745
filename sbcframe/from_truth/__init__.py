"""Checks by short chains that start at the true values."""
