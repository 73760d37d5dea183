cmake_minimum_required(VERSION 3.16)
project(water LANGUAGES C)

find_package(boltzjump 0.1 REQUIRED)
add_executable(water water.c)
target_link_libraries(water PRIVATE boltzjump::boltzjump m)

add_executable(water-static water.c)
target_link_libraries(water-static PRIVATE boltzjump::static)
