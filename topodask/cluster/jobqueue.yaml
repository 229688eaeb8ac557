# The profile `jobqueue`: all that it says of a job comes from Dask's configuration.
slurm:
