# Worker processes on this machine, on loopback and with mutual TLS.
# With nothing set: one worker a core, as long as each can have 3 GB.
local:
  # workers: 4
  # threads: 1        # of each worker, for BLAS, Numba, CAMB, XGBoost and TensorFlow alike
  # memory: 8GB       # of each worker
  # gpus: 0           # default: all, each for one worker

dashboard_port: 8787
