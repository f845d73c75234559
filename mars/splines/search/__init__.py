"""Stage 2: the forward pass, which adds terms."""
