"""The cosmological parameters, and the transfer functions that CAMB gives for them."""
