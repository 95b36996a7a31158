# The plugin, libferrule_pjrt.so: this layer and those below it, with all but the entry points hidden.
# It cannot be unloaded, because its threads and its signal and exit handlers stay behind.
add_library(ferrule_pjrt_plugin MODULE ${folder}/api.h)
set_target_properties(ferrule_pjrt_plugin PROPERTIES
  OUTPUT_NAME ferrule_pjrt
  LIBRARY_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}
  LINKER_LANGUAGE CXX
  LINK_DEPENDS ${folder}/exports.map)
target_link_libraries(ferrule_pjrt_plugin PRIVATE $<LINK_LIBRARY:WHOLE_ARCHIVE,ferrule_pjrt>)
target_link_options(ferrule_pjrt_plugin PRIVATE
  LINKER:--version-script=${folder}/exports.map LINKER:--gc-sections LINKER:-z,defs LINKER:-z,nodelete)
