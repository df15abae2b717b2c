# What `./run package` builds the conda package with.
name: tilewise-packaging
channels:
  - conda-forge
  - nodefaults
dependencies:
  - rattler-build
  - patchelf
