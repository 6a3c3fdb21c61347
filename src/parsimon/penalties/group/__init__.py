"""The group lasso."""
