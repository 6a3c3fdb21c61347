"""Lower and upper bounds on the coefficients, around any penalty."""
