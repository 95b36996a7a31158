# What find_package(ferrule) reads. It defines these, wherever the installation has been moved:
#   ferrule::ferrule   the library and its headers
#   ferrule::command   the ferrule command
#   ferrule_PLUGIN     the path of the PJRT plugin
get_filename_component(_ferrule_prefix "${CMAKE_CURRENT_LIST_DIR}/../../.." ABSOLUTE)
set(ferrule_PLUGIN "${_ferrule_prefix}/lib/libferrule_pjrt.so")

if(NOT TARGET ferrule::ferrule)
  add_library(ferrule::ferrule SHARED IMPORTED)
  set_target_properties(ferrule::ferrule PROPERTIES
    IMPORTED_LOCATION "${_ferrule_prefix}/lib/libferrule.so"
    IMPORTED_SONAME libferrule.so
    INTERFACE_INCLUDE_DIRECTORIES "${_ferrule_prefix}/include"
    INTERFACE_COMPILE_FEATURES cxx_std_20)
  add_executable(ferrule::command IMPORTED)
  set_target_properties(ferrule::command PROPERTIES IMPORTED_LOCATION "${_ferrule_prefix}/bin/ferrule")
endif()
unset(_ferrule_prefix)
