# A pool of CPU jobs and a pool of GPU jobs, on one scheduler. Networks train on the GPUs.
# The sizes here fit any site. On a large one, ask for whole nodes.
slurm:                  # dask-jobqueue's options, for one job
  # partition: compute
  # account: "my-project"
  cores: 2
  memory: 7GiB
  walltime: "01:00:00"
  # interface: ib0      # the network between the nodes; default: the one that faces them
  # prologue:
  #   - module load python
  minimum_jobs: 0
  maximum_jobs: 16

gpu:                    # what differs for a GPU job, which is asked for only while there is GPU work
  # partition: gpu
  gres: "gpu:1"
  cores: 2
  memory: 10GiB
  walltime: "04:00:00"
  maximum_jobs: 4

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
