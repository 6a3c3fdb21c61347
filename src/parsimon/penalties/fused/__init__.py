"""The fused lasso."""
