# Python dependencies are listed in pyproject.toml. Only torch comes from conda-forge,
# because PyPI's Linux build brings several gigabytes of CUDA libraries that nothing here uses.
name: tirx-course
channels:
  - conda-forge
  - nodefaults
dependencies:
  - python=3.12
  - pytorch-cpu
  - pip
  - pip:
      - -e .[dev]
