cmake_minimum_required(VERSION 3.16)
project(water LANGUAGES Fortran)

find_package(boltzjump 0.1 REQUIRED)
add_executable(water water.f90)
target_link_libraries(water PRIVATE boltzjump::fortran)
