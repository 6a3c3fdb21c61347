"""Solvers for the nuclear norm: many outputs, a general quadratic model, and matrix completion."""
