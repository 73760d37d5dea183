# The targets boltzjump::boltzjump (shared), boltzjump::static and, where Fortran is enabled, boltzjump::fortran.
get_filename_component(_boltzjump_prefix "${CMAKE_CURRENT_LIST_DIR}/../../.." ABSOLUTE)

if(NOT TARGET boltzjump::boltzjump)
  add_library(boltzjump::boltzjump SHARED IMPORTED)
  set_target_properties(boltzjump::boltzjump PROPERTIES
    IMPORTED_LOCATION "${_boltzjump_prefix}/lib/libboltzjump.so.@MAJOR@"
    INTERFACE_INCLUDE_DIRECTORIES "${_boltzjump_prefix}/include")

  add_library(boltzjump::static STATIC IMPORTED)
  set_target_properties(boltzjump::static PROPERTIES
    IMPORTED_LOCATION "${_boltzjump_prefix}/lib/libboltzjump.a"
    INTERFACE_INCLUDE_DIRECTORIES "${_boltzjump_prefix}/include"
    INTERFACE_LINK_LIBRARIES "pthread;dl;m")
endif()

# A compiled module belongs to one compiler, so each project builds its own.
if(CMAKE_Fortran_COMPILER_LOADED AND NOT TARGET boltzjump::fortran)
  add_library(boltzjump_fortran STATIC EXCLUDE_FROM_ALL "${_boltzjump_prefix}/include/boltzjump.f90")
  set_target_properties(boltzjump_fortran PROPERTIES
    Fortran_MODULE_DIRECTORY "${CMAKE_CURRENT_BINARY_DIR}/boltzjump-modules"
    POSITION_INDEPENDENT_CODE ON)
  target_include_directories(boltzjump_fortran INTERFACE "${CMAKE_CURRENT_BINARY_DIR}/boltzjump-modules")
  target_link_libraries(boltzjump_fortran PUBLIC boltzjump::boltzjump)
  add_library(boltzjump::fortran ALIAS boltzjump_fortran)
endif()
