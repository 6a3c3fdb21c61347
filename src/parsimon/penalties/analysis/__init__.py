"""The generalized lasso."""
