# Binder reads this in place of ../environment.yml, and a test keeps the two in step.
# postBuild installs the course, as the checkout is not yet there when this file is read.
name: tirx-course
channels:
  - conda-forge
  - nodefaults
dependencies:
  - python=3.12
  - pytorch-cpu=2.13.0
  - pip
  - pip:
      - cuda-bindings==13.5.1; sys_platform == 'linux'
      - nvidia-cuda-nvrtc==13.5.79; sys_platform == 'linux'
      - nvidia-cuda-runtime==13.5.76; sys_platform == 'linux'
