"""Likelihoods, evidence, criteria and divergences, shared by every kind of model."""
