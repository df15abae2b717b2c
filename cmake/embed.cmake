# Puts a file of src/, with the files that it includes, into a string of the program.
function(embed file scope name)
  set(folder ${PROJECT_SOURCE_DIR}/src)
  set(parts ${file})
  file(READ ${folder}/${file} text)
  while(text MATCHES "#include \"([^\"]*)\"")
    list(APPEND parts ${CMAKE_MATCH_1})
    file(READ ${folder}/${CMAKE_MATCH_1} part)
    string(REPLACE "${CMAKE_MATCH_0}" "${part}" text "${text}")
  endwhile()
  list(TRANSFORM parts PREPEND ${folder}/)
  set_property(DIRECTORY APPEND PROPERTY CMAKE_CONFIGURE_DEPENDS ${parts})

  file(CONFIGURE OUTPUT ${generated}/${name}.cpp @ONLY CONTENT [[
#include <string_view>
namespace @scope@ {
extern const std::string_view @name@ = R"embedded(@text@)embedded";
}
]])
  set(embedded_sources ${embedded_sources} ${generated}/${name}.cpp PARENT_SCOPE)
endfunction()
