# In a clone: conda env create --file environment.yml && conda activate topodask
name: topodask
channels:
  - conda-forge
  - nodefaults
# The caps are those of pyproject.toml. pip would otherwise replace what conda installed.
dependencies:
  - python=3.11
  - astropy-base
  - bokeh
  - camb
  - click
  - cloudpickle
  - cryptography
  - dask<2026.12
  - dask-jobqueue<0.10
  - dask-ml
  - distributed<2026.12
  - ducc0
  - healpy
  - jinja2
  - lazy-loader
  - matplotlib-base
  - numba<0.70
  - numpy
  - pandas
  - platformdirs
  - pydantic
  - python-xxhash
  - rich
  - ruamel.yaml>=0.19.1
  - scikit-learn<1.11
  - scipy
  - skops
  - tensorflow  # conda takes the CUDA build where it finds a GPU's driver
  - threadpoolctl
  - tornado
  - xarray<2027
  - pip
  - pip:
      - keras>=3.16
      - netcdf4  # conda-forge's build prints false HDF5 errors from every thread but the first
      - .  # topodask, with XGBoost's CPU build
