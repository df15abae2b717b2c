# The CUDA plug-in, which is built wherever the toolkit, cuDNN and NCCL are found. Its kernels are
# compiled at run time, so it needs no CUDA compiler.
set(TILEWISE_CUDA AUTO CACHE STRING "Build the CUDA back end: ON, OFF or AUTO")
if(NOT TILEWISE_CUDA)
  return()
endif()

find_package(CUDAToolkit 12.8 QUIET)
set(missing "")
if(NOT CUDAToolkit_FOUND)
  set(missing "a CUDA toolkit of version 12.8 or later")
endif()
foreach(library cudnn nccl)
  string(TOUPPER ${library} name)
  set(hints ${${name}_ROOT} $ENV{${name}_ROOT} ${CUDAToolkit_LIBRARY_ROOT} ${CUDAToolkit_TARGET_DIR})
  string(REPLACE cudnn cudnn_graph header ${library}.h)  # Only version 9 has it.
  find_path(${name}_INCLUDE_DIR ${header} HINTS ${hints} PATH_SUFFIXES include)
  find_library(${name}_LIBRARY NAMES ${library} lib${library}.so.9 lib${library}.so.2
               HINTS ${hints} PATH_SUFFIXES lib lib64)
  if(NOT ${name}_INCLUDE_DIR OR NOT ${name}_LIBRARY)
    list(APPEND missing "${library} (set ${name}_ROOT)")
  endif()
endforeach()
if(missing)
  list(JOIN missing ", " missing)
  if(NOT TILEWISE_CUDA STREQUAL "AUTO")
    message(FATAL_ERROR "The CUDA back end needs ${missing}.")
  elseif(CUDAToolkit_FOUND)
    message(NOTICE "Building without the CUDA back end, which needs ${missing}.")
  endif()
  return()
endif()

file(STRINGS ${CUDNN_INCLUDE_DIR}/cudnn_graph.h cudnn_plans_without_gpu
     REGEX CUDNN_ATTR_EXECUTION_PLAN_DEVICEPROP)

add_library(tilewise_cuda_headers INTERFACE)
target_include_directories(tilewise_cuda_headers SYSTEM INTERFACE
  ${CUDAToolkit_INCLUDE_DIRS} ${CUDNN_INCLUDE_DIR} ${NCCL_INCLUDE_DIR})
target_include_directories(tilewise_cuda_headers INTERFACE src)
# cuDNN deprecates the attributes that name a handle, but its earlier versions know no other way.
target_compile_options(tilewise_cuda_headers INTERFACE ${warnings} -Wno-deprecated-declarations)
target_link_libraries(tilewise_cuda_headers INTERFACE fmt::fmt)

file(GLOB cuda_sources CONFIGURE_DEPENDS src/cuda/*.cpp)
add_library(tilewise_cuda MODULE ${cuda_sources})
target_link_libraries(tilewise_cuda PRIVATE tilewise_cuda_headers ${CMAKE_DL_LIBS})
# It links to none of CUDA's libraries, but looks for them here too when it runs.
set(cuda_folders "")
foreach(library ${CUDA_cublas_LIBRARY} ${CUDA_nvrtc_LIBRARY} ${CUDNN_LIBRARY} ${NCCL_LIBRARY})
  file(REAL_PATH ${library} library)
  cmake_path(GET library PARENT_PATH folder)
  list(APPEND cuda_folders ${folder})
endforeach()
list(REMOVE_DUPLICATES cuda_folders)
set_target_properties(tilewise_cuda PROPERTIES UNITY_BUILD ON BUILD_RPATH "${cuda_folders}")
target_link_options(tilewise_cuda PRIVATE LINKER:--enable-new-dtags)
