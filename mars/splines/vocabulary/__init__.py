"""Logs, ratios, scores, triples and a log link, which a second search may use."""
