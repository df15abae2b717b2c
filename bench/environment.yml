# PyTorch, for the tests of imported models and the other side of the benchmarks. It would drag the
# main environment to other builds of BLAS and OpenMP.
name: tilewise-pytorch
channels:
  - conda-forge
  - nodefaults
dependencies:
  - pytorch-cpu >=2.13
  # As in ../environment.yml. Two releases in one process would share symbols, and crash.
  - libprotobuf 7.35.*
  - python >=3.12
  - numpy
  - protobuf >=5
  - tqdm
  - pytest
  - pytest-xdist
  - monai >=1.5
  - einops
  - timm
  - transformers
  # For torch.compile.
  - cxx-compiler
  - pip
  - pip:
      # For PyTorch's operator database. conda-forge lacks it.
      - expecttest
