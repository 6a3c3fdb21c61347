"""The fused lasso and trend filtering without a design: chains, graphs and splines."""
