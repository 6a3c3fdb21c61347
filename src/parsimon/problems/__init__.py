"""What the rules for alpha and the verdict may ask of data and a model, and each kind of problem."""
