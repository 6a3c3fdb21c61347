"""The two papers' experiments and theorems, simulated with the library and judged by stated criteria."""
