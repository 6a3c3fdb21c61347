"""The user's rows: X however it is stored, and all that belongs to a row."""
