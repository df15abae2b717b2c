# The plug-in with the formats whose libraries take long to load.
find_package(ITK 5.4 CONFIG REQUIRED COMPONENTS ITKGDCM ITKMetaIO ITKNrrdIO)
pkg_check_modules(format_libraries REQUIRED IMPORTED_TARGET libtiff-4>=4.5 netcdf pugixml)

file(GLOB format_sources CONFIGURE_DEPENDS src/io/libraries/*.cpp)
add_library(tilewise_formats MODULE ${format_sources})
set_target_properties(tilewise_formats PROPERTIES UNITY_BUILD ON UNITY_BUILD_BATCH_SIZE 0)
target_include_directories(tilewise_formats SYSTEM PRIVATE ${ITK_INCLUDE_DIRS})
target_link_libraries(tilewise_formats PRIVATE tilewise_core ${ITKGDCM_LIBRARIES}
                      ${ITKMetaIO_LIBRARIES} ${ITKNrrdIO_LIBRARIES} PkgConfig::format_libraries)
if(TILEWISE_SANITIZE)
  sanitize_folder(tilewise_formats io/libraries)
endif()
