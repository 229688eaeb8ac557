"""Flat manifolds: their groups, their catalogue, and priors on them."""
