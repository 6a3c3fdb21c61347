"""The only code that touches X."""
