"""Stage 1: summarise the columns, place the candidate knots and bin the rows between them."""
