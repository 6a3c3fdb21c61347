"""From a problem and its alphas to solutions with duality gaps."""
