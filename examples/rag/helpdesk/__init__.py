"""Answers questions about products from their articles."""
