"""The nuclear norm."""
