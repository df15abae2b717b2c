# The libraries that Tilewise needs. environment.yml names their conda-forge packages.
find_package(Threads REQUIRED)
find_package(OpenMP REQUIRED COMPONENTS CXX)
find_package(MPI 3.1 REQUIRED COMPONENTS C)
find_package(ZLIB REQUIRED)
find_package(BZip2 REQUIRED)
find_package(Protobuf CONFIG REQUIRED)
find_package(dnnl 3 CONFIG REQUIRED)
find_package(hwy 1.2 CONFIG REQUIRED)
find_package(fmt 10 CONFIG REQUIRED)
find_package(nlohmann_json 3.11 CONFIG REQUIRED)
find_package(CLI11 2.4 CONFIG REQUIRED)
find_package(Crc32c CONFIG REQUIRED)
find_package(HDF5 1.14 REQUIRED COMPONENTS C)
find_package(PkgConfig REQUIRED)
pkg_check_modules(openblas REQUIRED IMPORTED_TARGET openblas)
pkg_check_modules(libzip REQUIRED IMPORTED_TARGET libzip)
pkg_check_modules(formats REQUIRED IMPORTED_TARGET
                  blosc liblz4 libzstd libturbojpeg>=3 libpng>=1.6)

# Only MPI's C interface is used.
target_compile_definitions(MPI::MPI_C INTERFACE OMPI_SKIP_MPICXX MPICH_SKIP_MPICXX)
