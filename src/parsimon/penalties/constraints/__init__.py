"""Linear constraints around any penalty."""
