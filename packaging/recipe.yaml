# `./run package` builds this from the source distribution, and sets the two variables.
package:
  name: tilewise
  version: ${{ env.get("TILEWISE_VERSION") }}

source:
  path: ${{ env.get("TILEWISE_SDIST") }}

build:
  script:
    - >-
      cmake -B build -G Ninja -DCMAKE_INSTALL_PREFIX="$PREFIX" -DCMAKE_PREFIX_PATH="$PREFIX"
      -DPython_EXECUTABLE="$PYTHON"
      -DTILEWISE_PYTHON=ON -DTILEWISE_BUILD_TESTS=OFF -DTILEWISE_CUDA=OFF
    - cmake --build build --parallel "$((CPU_COUNT<16?CPU_COUNT:16))"
    - cmake --install build --strip

requirements:
  build:
    - ${{ compiler("c") }}
    - ${{ compiler("cxx") }}
    - cmake >=3.25
    - ninja
    - pkg-config
  # Each library adds the range of versions that the package then needs.
  host:
    - onednn >=3.13,<4 omp*
    - openblas >=0.3.28 openmp*
    - libhwy >=1.2,<2
    - libprotobuf >=5
    - libabseil
    - cli11 >=2.4,<3
    - fmt >=10
    - nlohmann_json >=3.11,<4
    - zlib
    - libzip >=1.10,<2
    - hdf5 >=1.14 nompi*
    - blosc >=1.21,<2
    - bzip2
    - lz4-c
    - zstd
    - libcrc32c
    - libjpeg-turbo >=3
    - libpng >=1.6,<2
    - libtiff >=4.5,<5
    - pugixml
    - libnetcdf >=4.9 nompi*
    - libitk-devel >=5.4,<6
    - python 3.13.*
    - nanobind >=2.4,<3
    - protobuf >=5
  run:
    - python
    - numpy >=2
    - protobuf >=5
    - tqdm
    - openmpi >=5,<6
    - libitk 5.4.*
    - onednn * omp*
    - libopenblas * openmp*

tests:
  - python:
      imports: [tilewise, tilewise.lbann]
      pip_check: false
  - script: tilewise --version

about:
  summary: Trains neural networks whose samples or layers are too big for one device
  license: Apache-2.0
  license_file: LICENSE
