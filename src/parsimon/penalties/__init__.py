"""The penalties, one to a file."""
