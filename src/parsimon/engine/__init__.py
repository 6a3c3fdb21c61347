"""Minimising a loss plus a penalty in the solvers' units, down to a duality gap."""
