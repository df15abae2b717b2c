cmake_minimum_required(VERSION 3.25)
file(STRINGS pyproject.toml version REGEX "^version = ")
string(REGEX MATCH "[0-9.]+" version "${version}")
set(CMAKE_CXX_FLAGS_RELEASE "-O2 -DNDEBUG" CACHE STRING "What the kernels are tuned for")
project(Tilewise VERSION ${version} LANGUAGES C CXX)

option(TILEWISE_BUILD_TESTS "Build the unit tests" ON)
option(TILEWISE_PYTHON "Build the Python package" OFF)
option(TILEWISE_SANITIZE "Build with the address and undefined-behaviour sanitizers" OFF)

set(CMAKE_CXX_STANDARD 20)
set(CMAKE_CXX_STANDARD_REQUIRED ON)
set(CMAKE_CXX_EXTENSIONS OFF)
set(CMAKE_CXX_SCAN_FOR_MODULES OFF)
set(CMAKE_RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/bin)
set(CMAKE_LIBRARY_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/lib)
# The GPU bundle has the libraries there.
set(CMAKE_BUILD_RPATH $ORIGIN/../lib)
if(NOT CMAKE_BUILD_TYPE)
  set(CMAKE_BUILD_TYPE Release CACHE STRING "" FORCE)
endif()

include(cmake/dependencies.cmake)

if(TILEWISE_SANITIZE)
  include(cmake/sanitize.cmake)
endif()

file(GLOB schema_files CONFIGURE_DEPENDS proto/*.proto)
add_library(tilewise_schema OBJECT ${schema_files})
set(generated ${PROJECT_BINARY_DIR}/generated)
file(MAKE_DIRECTORY ${generated})
protobuf_generate(TARGET tilewise_schema IMPORT_DIRS ${PROJECT_SOURCE_DIR}
                  PROTOC_OUT_DIR ${generated})
target_include_directories(tilewise_schema SYSTEM PUBLIC $<BUILD_INTERFACE:${generated}>)
target_link_libraries(tilewise_schema PUBLIC protobuf::libprotobuf)
# Generated code runs once, at start-up: build it quickly.
target_compile_options(tilewise_schema PRIVATE -O1)
set_target_properties(tilewise_schema PROPERTIES COMPILE_WARNING_AS_ERROR OFF
                      POSITION_INDEPENDENT_CODE ON)

set(warnings -Wall -Wextra -Wpedantic -Wshadow -Wno-missing-field-initializers
  # GCC takes the sources of a unity build for headers.
  $<$<CXX_COMPILER_ID:GNU>:-Wno-subobject-linkage>)
include(cmake/cuda.cmake)
include(cmake/library.cmake)
include(cmake/format_libraries.cmake)

add_executable(tilewise src/cli/main.cpp)
target_link_libraries(tilewise PRIVATE tilewise_core)
add_dependencies(tilewise tilewise_formats)
if(TILEWISE_PYTHON)
  include(cmake/python.cmake)
endif()

add_executable(tilewise_bench EXCLUDE_FROM_ALL bench/kernels.cpp bench/fma_peak.cpp)
target_include_directories(tilewise_bench PRIVATE bench)
target_link_libraries(tilewise_bench PRIVATE tilewise_core OpenMP::OpenMP_CXX hwy::hwy)

# For the linter. The tests build them as a user would, against an installed Tilewise.
add_library(tilewise_example MODULE EXCLUDE_FROM_ALL examples/extension/example.cpp)
target_include_directories(tilewise_example PRIVATE src/lbann)
target_link_libraries(tilewise_example PRIVATE tilewise_core)
foreach(program train function)
  add_executable(tilewise_example_${program} EXCLUDE_FROM_ALL examples/library/${program}.cpp)
  target_link_libraries(tilewise_example_${program} PRIVATE tilewise_core)
endforeach()

if(TILEWISE_BUILD_TESTS)
  find_package(doctest 2.4 CONFIG REQUIRED)
  file(GLOB_RECURSE unit_tests CONFIGURE_DEPENDS RELATIVE ${PROJECT_SOURCE_DIR}
       src/*_test.cpp tests/support/*.cpp)
  add_executable(tilewise_tests ${unit_tests})
  # One translation unit for each top folder, apart from doctest's own code.
  list(REMOVE_ITEM unit_tests tests/support/main.cpp)
  foreach(file ${unit_tests})
    string(REGEX REPLACE "^[a-z]+/([a-z]+)/.*" "\\1" group ${file})
    set_source_files_properties(${file} PROPERTIES UNITY_GROUP ${group})
  endforeach()
  set_target_properties(tilewise_tests PROPERTIES UNITY_BUILD ON UNITY_BUILD_MODE GROUP)
  target_include_directories(tilewise_tests PRIVATE tests)
  # Under Clang, doctest would name tests by their lines, which repeat in a unity build.
  target_compile_definitions(tilewise_tests PRIVATE DOCTEST_CONFIG_SUPER_FAST_ASSERTS
                             DOCTEST_COUNTER=__COUNTER__)
  target_compile_options(tilewise_tests PRIVATE -O1 $<$<CXX_COMPILER_ID:Clang>:-Wno-pedantic>)
  target_link_libraries(tilewise_tests PRIVATE tilewise_core doctest::doctest hwy::hwy)
  if(TARGET tilewise_cuda AND cudnn_plans_without_gpu AND NOT TILEWISE_SANITIZE)
    include(cmake/emulator.cmake)
  endif()
endif()

include(cmake/install.cmake)
