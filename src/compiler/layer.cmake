set_source_files_properties(${folder}/version.cpp PROPERTIES
  COMPILE_DEFINITIONS FERRULE_VERSION="${PROJECT_VERSION}")
# Stored executables are tied to the build that made them; see version.h.
target_link_options(ferrule_compiler INTERFACE LINKER:--build-id)
