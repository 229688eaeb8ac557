"""Studies: their files, their stages, training as Dask tasks, and the report."""
