"""Fits as text, JSON, tables, plots and a page."""
