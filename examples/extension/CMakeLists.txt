cmake_minimum_required(VERSION 3.25)
project(TilewiseExtension LANGUAGES CXX)

find_package(Tilewise CONFIG REQUIRED)
add_library(example MODULE example.cpp)
target_link_libraries(example PRIVATE Tilewise::tilewise)
