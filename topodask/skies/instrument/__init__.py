"""A mask, a beam and noise: as a user describes them, and as they act on coefficients."""
