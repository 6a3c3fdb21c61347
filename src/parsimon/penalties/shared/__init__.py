"""Changes that several series share: a group penalty on their differences."""
