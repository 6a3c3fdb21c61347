"""Graphical models: their losses, their solvers, and what the estimators ask of both."""
