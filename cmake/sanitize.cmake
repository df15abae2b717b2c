# The address and undefined-behaviour sanitizers.
set(TILEWISE_SANITIZED_SOURCES "" CACHE STRING "A regular expression for paths below src/. Default: all")

set(sanitizing -fsanitize=address,undefined -fno-sanitize-recover=all -fno-omit-frame-pointer -g1 -O1
  -D_GLIBCXX_ASSERTIONS
  # Instrumentation makes GCC warn falsely, inside the standard library.
  $<$<CXX_COMPILER_ID:GNU>:-Wno-maybe-uninitialized>
  # Abseil's tables must keep the layout that the uninstrumented protobuf library gives them.
  -DNDEBUG_SANITIZER)
if(TILEWISE_SANITIZED_SOURCES)
  # The others are compiled as for a release, so the compiler's cache has them.
  file(GLOB_RECURSE chosen CONFIGURE_DEPENDS RELATIVE ${PROJECT_SOURCE_DIR}/src src/*.cpp)
  list(FILTER chosen INCLUDE REGEX "${TILEWISE_SANITIZED_SOURCES}")
  list(TRANSFORM chosen PREPEND src/)
  set_property(SOURCE ${chosen} PROPERTY COMPILE_OPTIONS ${sanitizing})
else()
  add_compile_options(${sanitizing})
endif()
# With checks for null, GCC cannot compare the functions of Abseil's tables at compile time.
set_property(SOURCE src/schema/messages.cpp APPEND PROPERTY COMPILE_OPTIONS
  -fno-sanitize=null,nonnull-attribute,returns-nonnull-attribute)
add_link_options(-fsanitize=address,undefined)
