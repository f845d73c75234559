"""Stage 3: the backward pass, which drops terms, and moving the knots that are left."""
