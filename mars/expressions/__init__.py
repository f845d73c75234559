"""Expression trees: parsing, printing and evaluating."""
