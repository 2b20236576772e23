# Binder reads this in place of ../environment.yml, and a test keeps the two in step.
# postBuild installs the course, as the checkout is not yet there when this file is read.
name: tirx-course
channels:
  - conda-forge
  - nodefaults
dependencies:
  - python=3.12
  - pytorch-cpu
  - pip
