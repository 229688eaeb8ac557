"""Functions on the sphere: harmonics, fields, rotations, symmetries, pixels and spectra."""
