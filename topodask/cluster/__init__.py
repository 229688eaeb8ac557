"""Dask clusters on a laptop or on SLURM, and batch submission."""
