"""What a solver may ask of X, a class for each format, and the one standardisation."""
