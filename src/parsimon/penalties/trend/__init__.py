"""Trend filtering."""
