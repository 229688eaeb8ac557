"""Datasets of skies: their schema, the lazy operations on them, and their files."""
