# Python dependencies are listed in pyproject.toml. Only torch comes from conda-forge,
# because PyPI's Linux build brings several gigabytes of CUDA libraries that nothing here uses.
name: tirx-course
channels:
  - conda-forge
  - nodefaults
dependencies:
  - python=3.12
  - pytorch-cpu=2.13.0
  - pip
  - pip:
      # NVRTC sets the register counts. constraints.txt has the other versions.
      - cuda-bindings==13.5.1; sys_platform == 'linux'
      - nvidia-cuda-nvrtc==13.5.79; sys_platform == 'linux'
      - nvidia-cuda-runtime==13.5.76; sys_platform == 'linux'
      - -c constraints.txt
      - -e .[dev]
