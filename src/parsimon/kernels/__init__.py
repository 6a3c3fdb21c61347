"""Compiled inner loops. They see arrays only, and allocate nothing."""
