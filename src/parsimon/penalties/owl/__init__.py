"""Ordered weighted l1."""
