"""The policy of the spline search: forward pass, pruning and the final fit."""
