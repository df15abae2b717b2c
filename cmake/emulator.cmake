# Stand-ins for a GPU, which are preloaded in place of CUDA's libraries. The emulator runs kernels on
# the host. The idle GPU only loads them, so that a program fills the cache with NVRTC's.
file(GLOB emulator_sources CONFIGURE_DEPENDS tests/emulator/*.cpp)
list(FILTER emulator_sources EXCLUDE REGEX "kernels\\.cpp$")
add_library(emulated_machine OBJECT ${emulator_sources} src/base/shape.cpp src/base/error.cpp)
set_target_properties(emulated_machine PROPERTIES POSITION_INDEPENDENT_CODE ON)
target_include_directories(emulated_machine PUBLIC tests)
# Fortified jumps refuse to change stacks.
target_compile_options(emulated_machine PRIVATE -U_FORTIFY_SOURCE)
target_link_libraries(emulated_machine PUBLIC tilewise_cuda_headers ${CMAKE_DL_LIBS})

add_library(tilewise_emulator MODULE tests/emulator/kernels.cpp)
target_compile_definitions(tilewise_emulator PRIVATE HOST_COMPILER="${CMAKE_CXX_COMPILER}"
                           HOST_HEADER="${PROJECT_SOURCE_DIR}/tests/emulator/host.inc")
add_library(tilewise_idle_gpu MODULE tests/emulator/idle_kernels.cpp)
foreach(target tilewise_emulator tilewise_idle_gpu)
  target_link_libraries(${target} PRIVATE emulated_machine)
  set_target_properties(${target} PROPERTIES BUILD_RPATH "${cuda_folders}")
  add_dependencies(tilewise_tests ${target})
endforeach()

# PyTorch looks for the driver by its name.
file(MAKE_DIRECTORY ${PROJECT_BINARY_DIR}/emulated)
file(CREATE_LINK ../lib/libtilewise_emulator.so ${PROJECT_BINARY_DIR}/emulated/libcuda.so.1 SYMBOLIC)
