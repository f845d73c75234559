"""Stage 4: coefficients, bounds and noise for the chosen terms, and the mean of bags."""
