# In a clone: conda env create --file environment.yml && conda activate topodask
name: topodask
channels:
  - conda-forge
  - nodefaults
dependencies:
  - python=3.11
  - astropy-base
  - bokeh
  - camb
  - click
  - cryptography
  - dask
  - dask-jobqueue
  - dask-ml
  - ducc0
  - filelock
  - healpy
  - jinja2
  - lazy-loader
  - matplotlib-base
  - numba
  - numpy
  - pandas
  - platformdirs
  - pydantic
  - python-xxhash
  - pyyaml
  - rich
  - ruamel.yaml
  - scikit-learn
  - scipy
  - tensorflow  # conda takes the CUDA build where it finds a GPU's driver
  - xarray
  - pip
  - pip:
      - keras>=3.16
      - netcdf4  # conda-forge's build prints false HDF5 errors from every thread but the first
      - .  # topodask, with XGBoost's CPU build
