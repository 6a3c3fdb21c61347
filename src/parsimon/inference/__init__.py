"""How far a fitted structure can be trusted."""
