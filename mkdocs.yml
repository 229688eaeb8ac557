site_name: topodask
site_description: Simulate, store and classify CMB skies of flat cosmic topologies on Dask
use_directory_urls: false  # so that the built pages open from disk
theme:
  name: readthedocs
  highlightjs: false  # it would load from the network
validation:
  anchors: warn
  omitted_files: warn
plugins:
  - search
  - mkdocstrings:
      handlers:
        python:
          options:
            show_root_heading: true
            show_root_full_path: false
            show_source: false
            heading_level: 3
            docstring_style: numpy
nav:
  - index.md
  - Using it:
      - manifolds.md
      - generators.md
      - datasets.md
      - models.md
      - networks.md
      - own-models.md
      - orientation.md
      - reading.md
      - real-skies.md
      - posterior.md
      - circles.md
      - samplers.md
      - figures.md
      - recipes.md
      - studies.md
      - clusters.md
      - sites.md
  - Reference:
      - conventions.md
      - methods.md
      - results.md
      - performance.md
      - limits.md
      - formats.md
      - cmbtopology.md
      - api.md
      - development.md
