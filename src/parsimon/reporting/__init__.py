"""Fits as text and as JSON."""
