# Everything that builds, tests and lints Tilewise. `./run` installs it.
name: tilewise
channels:
  - conda-forge
  - nodefaults
dependencies:
  - cxx-compiler
  # The oldest C library that the wheel runs on.
  - sysroot_linux-64 2.28.*
  - cmake >=3.25
  - ninja
  - ccache
  - pkg-config
  - doctest >=2.4,<3
  - clang-tools 22.*
  - clang-22
  - openmpi >=5,<6
  - onednn >=3.13,<4 omp*
  - openblas >=0.3.28 openmp*
  - libhwy >=1.2,<2
  # As in bench/environment.yml.
  - libprotobuf 7.35.*
  - cli11 >=2.4,<3
  - fmt >=10
  - nlohmann_json >=3.11,<4
  - zlib
  - libzip >=1.10,<2
  - hdf5 >=1.14 nompi*
  - blosc >=1.21,<2
  - zstd
  - libcrc32c
  - libjpeg-turbo >=3
  - libpng >=1.6,<2
  - libtiff >=4.5,<5
  - pugixml
  - libnetcdf >=4.9 nompi*
  - libitk-devel >=5.4,<6
  - python >=3.12
  - numpy >=2
  - protobuf >=5
  - tqdm
  - nanobind >=2.4,<3
  - hatchling >=1.27
  - patchelf >=0.18
  - auditwheel >=6
  - pip
  - python-build
  - mpi4py
  - pytest
  - pytest-xdist
  - ruff
  - mypy
  - types-protobuf
  - types-tqdm
  # The tests write and read each format with its own library.
  - h5py
  - nibabel
  - zarr >=3
  - pillow
  - tifffile
  - pydicom
  - netcdf4
  - scipy
  # conda-forge's would hold other libraries back.
  - pip: [ome-zarr, pynrrd, simpleitk, tensorboard]
