"""The policy of the polynomial search by the group method of data handling."""
