"""What the fused lasso and trend filtering share."""
