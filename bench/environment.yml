# The other side of the benchmarks. It would drag the main environment to other builds of protobuf
# and OpenMP.
name: tilewise-pytorch
channels:
  - conda-forge
  - nodefaults
dependencies:
  - pytorch-cpu >=2.13
  - numpy
  # For torch.compile.
  - cxx-compiler
