"""The polynomial search by the group method of data handling."""
