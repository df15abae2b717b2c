cmake_minimum_required(VERSION 3.25)
project(Train LANGUAGES C CXX)

find_package(Tilewise REQUIRED)
add_executable(train train.cpp)
target_link_libraries(train PRIVATE Tilewise::tilewise)
