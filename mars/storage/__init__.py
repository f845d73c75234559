"""Fits as records of plain data, for files and pickles. docs/saving.md describes the format."""
