# A pool of SLURM jobs that grows and shrinks with the work.
# The sizes here fit any site. On a large one, ask for whole nodes.
slurm:                  # dask-jobqueue's options, for one job
  # partition: compute
  # account: "my-project"
  cores: 2
  # processes: 2        # workers in a job, each with cores / processes threads; default: one a core
  memory: 7GiB
  walltime: "01:00:00"
  # interface: ib0      # the network between the nodes; default: the one that faces them
  # prologue:
  #   - module load python
  minimum_jobs: 0
  maximum_jobs: 16

large:                  # what differs for a job of one worker, asked for only while a training needs more memory
  cores: 4
  memory: 32GiB
  walltime: "04:00:00"
  maximum_jobs: 4

driver:                 # the job that `topodask submit` queues; it requeues itself at its walltime
  cores: 1
  memory: 4GiB
  walltime: "04:00:00"

dashboard_port: 8787
