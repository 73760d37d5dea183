cmake_minimum_required(VERSION 3.16)
project(water LANGUAGES CXX)

set(MPI_CXX_SKIP_MPICXX ON)
find_package(MPI REQUIRED)
find_package(boltzjump 0.1 REQUIRED)
add_executable(water water.cpp)
target_compile_features(water PRIVATE cxx_std_17)
target_link_libraries(water PRIVATE boltzjump::boltzjump MPI::MPI_CXX)
