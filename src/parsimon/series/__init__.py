"""What one series along a line is made of: changes of level or slope, a season, and noise."""
