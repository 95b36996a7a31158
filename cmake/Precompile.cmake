# With FERRULE_PRECOMPILE, targets share precompiled headers. A build from nothing is then much quicker, but ccache
# stores none of it.
set(standard_headers
  algorithm array atomic bit charconv chrono cmath complex condition_variable cstring deque filesystem fstream
  functional map memory mutex numeric optional random ranges set span sstream string thread unordered_map variant vector)

# ferrule_precompile(TARGET... [HEADERS HEADER...]) compiles the standard headers and these as the first target would.
# A target or a file that has other options goes without them.
function(ferrule_precompile first)
  if(NOT FERRULE_PRECOMPILE)
    return()
  endif()
  cmake_parse_arguments(ARG "" "" "HEADERS" ${ARGN})

  # A target of their own keeps the others from waiting for the first.
  set(owner ${first}_headers)
  set(source ${CMAKE_CURRENT_BINARY_DIR}/${owner}.cpp)
  file(CONFIGURE OUTPUT ${source} CONTENT "int main() {}")
  get_target_property(type ${first} TYPE)
  if(type STREQUAL EXECUTABLE)
    add_executable(${owner} EXCLUDE_FROM_ALL ${source})
  else()
    add_library(${owner} STATIC EXCLUDE_FROM_ALL ${source})
  endif()
  target_compile_options(${owner} PRIVATE $<TARGET_PROPERTY:${first},COMPILE_OPTIONS>)
  target_compile_definitions(${owner} PRIVATE $<TARGET_PROPERTY:${first},COMPILE_DEFINITIONS>)
  target_include_directories(${owner} SYSTEM PRIVATE $<TARGET_PROPERTY:${first},INCLUDE_DIRECTORIES>)
  set(headers ${standard_headers} ${ARG_HEADERS})
  list(TRANSFORM headers REPLACE ".+" "<\\0>")
  target_precompile_headers(${owner} PRIVATE ${headers})

  get_target_property(wanted ${first} COMPILE_OPTIONS)
  foreach(target ${first} ${ARG_UNPARSED_ARGUMENTS})
    get_target_property(options ${target} COMPILE_OPTIONS)
    get_target_property(earlier_owner ${target} PRECOMPILE_HEADERS_REUSE_FROM)
    if(earlier_owner OR NOT options STREQUAL wanted)
      continue()
    endif()
    target_precompile_headers(${target} REUSE_FROM ${owner})
    get_target_property(sources ${target} SOURCES)
    foreach(source ${sources})
      get_source_file_property(options ${source} COMPILE_OPTIONS)
      if(options)
        set_source_files_properties(${source} PROPERTIES SKIP_PRECOMPILE_HEADERS ON)
      endif()
    endforeach()
  endforeach()
endfunction()
