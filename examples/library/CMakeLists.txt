cmake_minimum_required(VERSION 3.25)
project(Train LANGUAGES C CXX)

find_package(Tilewise REQUIRED)
foreach(program train function)
  add_executable(${program} ${program}.cpp)
  target_link_libraries(${program} PRIVATE Tilewise::tilewise)
endforeach()
