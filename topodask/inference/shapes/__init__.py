"""The posterior over a family's shapes, observers and orientations."""
