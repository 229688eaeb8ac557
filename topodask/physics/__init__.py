"""The physics, on NumPy arrays: cosmology, manifolds, covariances, sampling, rotation, likelihood."""
