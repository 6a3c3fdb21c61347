"""The pairwise model of continuous and categorical variables."""
