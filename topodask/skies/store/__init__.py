"""Datasets of skies on disk."""
