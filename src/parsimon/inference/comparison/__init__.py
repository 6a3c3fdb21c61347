"""`compare`: which edges of a graph differ between two groups of rows."""
