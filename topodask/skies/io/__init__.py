"""Skies in the formats of other programs: reading them, and exporting them."""
