# The program, its library, and what find_package(Tilewise) needs to build against that.
include(CMakePackageConfigHelpers)

set(binaries tilewise tilewise_core tilewise_formats)
if(TARGET tilewise_cuda)
  list(APPEND binaries tilewise_cuda)
endif()
set_target_properties(${binaries} PROPERTIES INSTALL_RPATH $ORIGIN/../lib
                      INSTALL_RPATH_USE_LINK_PATH ON)
if(TARGET tilewise_cuda)
  set_property(TARGET tilewise_cuda APPEND PROPERTY INSTALL_RPATH ${cuda_folders})
endif()
install(TARGETS ${binaries} RUNTIME DESTINATION bin LIBRARY DESTINATION lib)

# The headers for extensions, and for programs that call the engine.
install(DIRECTORY src/base src/geometry src/scalar src/ir src/ops src/schema src/transforms
        src/device src/comm src/backend src/compiler src/runtime src/planner src/engine
        ${generated}/proto DESTINATION include/tilewise
        FILES_MATCHING PATTERN *.hpp PATTERN *.inc PATTERN *.pb.h)
install(DIRECTORY src/lbann/layers DESTINATION include/tilewise/lbann FILES_MATCHING PATTERN *.hpp)
install(FILES src/api/session.hpp src/api/request.hpp DESTINATION include/tilewise/api)

set(package ${PROJECT_BINARY_DIR}/package)
configure_package_config_file(cmake/TilewiseConfig.cmake.in ${package}/TilewiseConfig.cmake
                              INSTALL_DESTINATION lib/cmake/Tilewise)
write_basic_package_version_file(${package}/TilewiseConfigVersion.cmake
                                 COMPATIBILITY SameMajorVersion)
install(DIRECTORY ${package}/ DESTINATION lib/cmake/Tilewise)

if(NOT TILEWISE_PYTHON)
  return()
endif()
set(destination lib/python${Python_VERSION_MAJOR}.${Python_VERSION_MINOR}/site-packages/tilewise)
set_target_properties(tilewise_engine PROPERTIES INSTALL_RPATH $ORIGIN/../../..
                      INSTALL_RPATH_USE_LINK_PATH ON)
install(TARGETS tilewise_engine LIBRARY DESTINATION ${destination})
install(DIRECTORY python/tilewise/ DESTINATION ${destination} PATTERN __pycache__ EXCLUDE)
foreach(file ${class_modules})
  cmake_path(RELATIVE_PATH file BASE_DIRECTORY ${python_package} OUTPUT_VARIABLE name)
  cmake_path(GET name PARENT_PATH folder)
  install(FILES ${file} DESTINATION ${destination}/${folder})
endforeach()
