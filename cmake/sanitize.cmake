# The address and undefined-behaviour sanitizers.
set(TILEWISE_SANITIZED_FOLDERS "" CACHE STRING "A regular expression for folders of src/. Default: all")

set(sanitizing -fsanitize=address,undefined -fno-sanitize-recover=all -fno-omit-frame-pointer -g1 -O1
  -D_GLIBCXX_ASSERTIONS
  # Instrumentation makes GCC warn falsely, inside the standard library.
  $<$<CXX_COMPILER_ID:GNU>:-Wno-maybe-uninitialized>
  # Abseil's tables must keep the layout that the uninstrumented protobuf library gives them.
  -DNDEBUG_SANITIZER)
if(NOT TILEWISE_SANITIZED_FOLDERS)
  add_compile_options(${sanitizing})
endif()

function(sanitize_folder target folder)
  # The other folders are compiled as for a release, so the compiler's cache has them.
  if(TILEWISE_SANITIZED_FOLDERS AND folder MATCHES "${TILEWISE_SANITIZED_FOLDERS}")
    target_compile_options(${target} PRIVATE ${sanitizing})
  endif()
  # With checks for null, GCC cannot compare the functions of Abseil's tables at compile time.
  if(folder STREQUAL schema)
    target_compile_options(${target} PRIVATE
      -fno-sanitize=null,nonnull-attribute,returns-nonnull-attribute)
  endif()
endfunction()
add_link_options(-fsanitize=address,undefined)
