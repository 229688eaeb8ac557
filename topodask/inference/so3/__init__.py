"""The mean of a likelihood ratio over all orientations."""
