"""Training and prediction as Dask tasks, and the model that results."""
