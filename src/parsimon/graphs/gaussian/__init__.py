"""The graphical lasso, plain and grouped."""
