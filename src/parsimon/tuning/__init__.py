"""Alpha grids, paths, and the rules that choose one alpha."""
