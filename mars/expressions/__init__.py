"""Expression trees: parsing, printing, simplifying and evaluating."""
