# A pool of CPU jobs and a pool of GPU jobs, on one scheduler. Networks train on the GPUs.
# The sizes here fit any site. On a large one, ask for whole nodes.
slurm:                  # dask-jobqueue's options, for one job
  # partition: compute
  # account: "my-project"
  cores: 2
  memory: 6GiB
  walltime: "01:00:00"
  # interface: ib0      # the network between the nodes; default: where the host name points
  # prologue:
  #   - module load python
  minimum_jobs: 0
  maximum_jobs: 16

gpu:                    # what differs for a GPU job, which is asked for only while there is GPU work
  # partition: gpu
  gres: "gpu:1"
  cores: 2
  memory: 5GiB          # the paper's networks at full size want 32GiB
  walltime: "04:00:00"
  maximum_jobs: 4

driver:                 # the job that `topodask submit` queues; it requeues itself at its walltime
  cores: 1
  memory: 4GiB
  walltime: "04:00:00"

dashboard_port: 8787
