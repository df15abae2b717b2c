# The Python package. The build folder has it whole in python/, with links to the sources.
find_package(Python 3.12 REQUIRED COMPONENTS Interpreter Development.Module Development.SABIModule)
execute_process(COMMAND ${Python_EXECUTABLE} -m nanobind --cmake_dir OUTPUT_VARIABLE nanobind_ROOT
                OUTPUT_STRIP_TRAILING_WHITESPACE)
find_package(nanobind 2.4 CONFIG REQUIRED)

set(python_package ${PROJECT_BINARY_DIR}/python/tilewise)
file(GLOB_RECURSE built_files ${python_package}/*)
foreach(file ${built_files})
  if(IS_SYMLINK ${file})
    file(REMOVE ${file})
  endif()
endforeach()
file(GLOB_RECURSE python_sources CONFIGURE_DEPENDS RELATIVE ${PROJECT_SOURCE_DIR}/python/tilewise
     python/tilewise/*.py python/tilewise/*.pyi python/tilewise/py.typed)
foreach(file ${python_sources})
  cmake_path(GET file PARENT_PATH folder)
  file(MAKE_DIRECTORY ${python_package}/${folder})
  file(CREATE_LINK ${PROJECT_SOURCE_DIR}/python/tilewise/${file} ${python_package}/${file} SYMBOLIC)
endforeach()

# One binary serves every Python from 3.12 on.
file(GLOB bindings CONFIGURE_DEPENDS python/bindings/*.cpp)
nanobind_add_module(tilewise_engine STABLE_ABI NB_SUPPRESS_WARNINGS ${bindings})
target_link_libraries(tilewise_engine PRIVATE tilewise_core)
set_target_properties(tilewise_engine PROPERTIES OUTPUT_NAME _engine UNITY_BUILD ON
                      LIBRARY_OUTPUT_DIRECTORY ${python_package})

set(class_modules callbacks initializers layers transforms lbann/ops lbann/optimizers)
list(TRANSFORM class_modules REPLACE "(.+)" "${python_package}/\\1.py")
add_custom_command(OUTPUT ${class_modules}
  COMMAND protobuf::protoc -I ${PROJECT_SOURCE_DIR} --include_source_info --include_imports
          --descriptor_set_out=${generated}/schema.bin ${PROJECT_SOURCE_DIR}/proto/experiment.proto
  COMMAND Python::Interpreter ${PROJECT_SOURCE_DIR}/tools/python_classes.py ${generated}/schema.bin
          ${python_package}
  DEPENDS ${schema_files} tools/python_classes.py VERBATIM)
add_custom_target(tilewise_python ALL DEPENDS ${class_modules})
add_dependencies(tilewise_python tilewise tilewise_engine)
