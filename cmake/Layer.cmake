# ferrule_layer(NAME [USES LAYER...]) builds src/NAME as the static library ferrule_NAME, and adds that to the list `layers`.
# src/NAME/layer.cmake, where there is one, adds the layer's third-party libraries and further targets.
function(ferrule_layer name)
  cmake_parse_arguments(ARG "" "" "USES" ${ARGN})
  set(folder ${PROJECT_SOURCE_DIR}/src/${name})
  file(GLOB_RECURSE sources CONFIGURE_DEPENDS ${folder}/*.cpp ${folder}/*.h ${folder}/*.cmake)
  add_library(ferrule_${name} STATIC ${sources})
  set_target_properties(ferrule_${name} PROPERTIES LINKER_LANGUAGE CXX)
  target_include_directories(ferrule_${name} PUBLIC ${PROJECT_SOURCE_DIR}/src ${PROJECT_SOURCE_DIR}/include)
  list(TRANSFORM ARG_USES PREPEND ferrule_)
  target_link_libraries(ferrule_${name} PUBLIC ${ARG_USES} Threads::Threads)
  set(layers ${layers} ferrule_${name} PARENT_SCOPE)
  include(${folder}/layer.cmake OPTIONAL)
endfunction()
