# libtilewise, which the program, Python and users' extensions all link to.

# What every source of the library is compiled with.
add_library(tilewise_settings INTERFACE)
target_include_directories(tilewise_settings INTERFACE src)
target_compile_definitions(tilewise_settings INTERFACE TILEWISE_VERSION="${PROJECT_VERSION}")
target_compile_options(tilewise_settings INTERFACE ${warnings})
target_link_libraries(tilewise_settings INTERFACE fmt::fmt nlohmann_json::nlohmann_json)
set(private_libraries DNNL::dnnl hwy::hwy PkgConfig::openblas OpenMP::OpenMP_CXX
    ZLIB::ZLIB BZip2::BZip2 HDF5::HDF5 PkgConfig::libzip PkgConfig::formats Crc32c::crc32c
    absl::strings CLI11::CLI11 Threads::Threads ${CMAKE_DL_LIBS})

include(cmake/embed.cmake)
embed(backend/gpu/prelude.inc tilewise::gpu prelude)
embed(data/readers/python_worker.py tilewise python_worker)

add_library(tilewise_core SHARED ${embedded_sources})
set_target_properties(tilewise_core PROPERTIES OUTPUT_NAME tilewise)
target_link_options(tilewise_core PRIVATE LINKER:-Bsymbolic-functions)
target_link_libraries(tilewise_core PUBLIC tilewise_settings tilewise_schema
                      PRIVATE ${private_libraries})
if(TARGET tilewise_cuda)
  add_dependencies(tilewise_core tilewise_cuda)
endif()

file(GLOB_RECURSE sources CONFIGURE_DEPENDS RELATIVE ${PROJECT_SOURCE_DIR} src/*.cpp)
list(FILTER sources EXCLUDE REGEX "(_test\\.cpp$|^src/cli/|^src/cuda/|^src/io/libraries/)")
list(TRANSFORM sources REPLACE "^src/(.*)/[^/]*$" "\\1" OUTPUT_VARIABLE folders)
list(REMOVE_DUPLICATES folders)

# A unity build: each folder is one translation unit, since parsing headers and instantiating their
# templates would otherwise take most of the time. So the names in a folder's anonymous namespaces
# must differ. The CPU's kernels stay apart, to keep the inlining that they are tuned with.
foreach(folder ${folders})
  string(MAKE_C_IDENTIFIER "src_${folder}" target)
  set(own ${sources})
  list(FILTER own INCLUDE REGEX "^src/${folder}/[^/]*$")
  # A registry comes after the specializations that it instantiates.
  if(src/${folder}/registry.cpp IN_LIST own)
    list(REMOVE_ITEM own src/${folder}/registry.cpp)
    list(APPEND own src/${folder}/registry.cpp)
  endif()
  add_library(${target} OBJECT ${own})
  set_target_properties(${target} PROPERTIES POSITION_INDEPENDENT_CODE ON
                        VISIBILITY_INLINES_HIDDEN ON UNITY_BUILD_BATCH_SIZE 0)
  if(NOT folder MATCHES "^backend/cpu")
    set_target_properties(${target} PROPERTIES UNITY_BUILD ON)
  endif()
  target_compile_options(${target} PRIVATE -fno-semantic-interposition)
  if(TILEWISE_SANITIZE)
    sanitize_folder(${target} ${folder})
  endif()
  target_link_libraries(${target} PRIVATE tilewise_settings tilewise_schema ${private_libraries})
  target_link_libraries(tilewise_core PRIVATE ${target})
endforeach()
