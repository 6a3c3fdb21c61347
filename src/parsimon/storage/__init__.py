"""Fitted models as files that hold no code. docs/saving.md describes the format."""
