"""Files in, data frames out: the one reader that every command shares."""
