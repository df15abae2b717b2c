# What the CUDA plug-in builds against, for a machine that has no CUDA toolkit.
name: tilewise-cuda
channels:
  - conda-forge
  - nodefaults
dependencies:
  - cuda-version 13.0.*
  - cuda-nvcc-tools
  - cuda-crt
  - cuda-cudart-dev
  - cuda-driver-dev
  - cuda-nvrtc-dev
  - libcublas-dev
  - libcudnn-dev 9.*
  - nccl
