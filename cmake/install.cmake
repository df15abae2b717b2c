# The program, its library, and what find_package(Tilewise) needs to build an extension.
include(CMakePackageConfigHelpers)

set(binaries tilewise tilewise_core)
if(TARGET tilewise_cuda)
  list(APPEND binaries tilewise_cuda)
endif()
set_target_properties(${binaries} PROPERTIES INSTALL_RPATH $ORIGIN/../lib
                      INSTALL_RPATH_USE_LINK_PATH ON)
install(TARGETS ${binaries} RUNTIME DESTINATION bin LIBRARY DESTINATION lib)

install(DIRECTORY src/base src/geometry src/scalar src/ir src/ops src/schema src/layers
        ${generated}/proto DESTINATION include/tilewise
        FILES_MATCHING PATTERN *.hpp PATTERN *.inc PATTERN *.pb.h)

set(package ${PROJECT_BINARY_DIR}/package)
configure_package_config_file(cmake/TilewiseConfig.cmake.in ${package}/TilewiseConfig.cmake
                              INSTALL_DESTINATION lib/cmake/Tilewise)
write_basic_package_version_file(${package}/TilewiseConfigVersion.cmake
                                 COMPATIBILITY SameMajorVersion)
install(DIRECTORY ${package}/ DESTINATION lib/cmake/Tilewise)
