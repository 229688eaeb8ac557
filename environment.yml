# In a clone: conda env create --file environment.yml && conda activate topodask
name: topodask
channels:
  - conda-forge
  - nodefaults
# The libraries come from PyPI, since conda-forge has no TensorFlow for this Python.
dependencies:
  - python=3.14
  - pip
  - pip:
      - .[networks]  # or .[gpu], for TensorFlow's CUDA build
