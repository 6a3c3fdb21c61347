"""Linear algebra and compiled loops that know nothing of statistics."""
