# Puts the GPU's prelude, with the files that it includes, into a string of the program.
set(folder ${PROJECT_SOURCE_DIR}/src)
set(parts backend/gpu/prelude.inc)
file(READ ${folder}/${parts} prelude)
while(prelude MATCHES "#include \"([^\"]*)\"")
  list(APPEND parts ${CMAKE_MATCH_1})
  file(READ ${folder}/${CMAKE_MATCH_1} part)
  string(REPLACE "${CMAKE_MATCH_0}" "${part}" prelude "${prelude}")
endwhile()
list(TRANSFORM parts PREPEND ${folder}/)
set_property(DIRECTORY APPEND PROPERTY CMAKE_CONFIGURE_DEPENDS ${parts})

set(prelude_source ${generated}/prelude.cpp)
file(CONFIGURE OUTPUT ${prelude_source} @ONLY CONTENT [[
#include <string_view>
namespace tilewise::gpu {
extern const std::string_view prelude = R"prelude(@prelude@)prelude";
}
]])
