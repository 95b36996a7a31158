# libferrule_torch.so. It takes its own hidden copy of what little it needs from the layers below, and
# engine/torch/fallback.cpp chooses the libtorch that it binds to.
if(NOT EXISTS ${FERRULE_TORCH_PREFIX}/lib/libtorch_cpu.so)
  set_target_properties(ferrule_torch PROPERTIES EXCLUDE_FROM_ALL ON EXPORT_COMPILE_COMMANDS OFF)
  return()
endif()
target_include_directories(ferrule_torch SYSTEM PRIVATE ${FERRULE_TORCH_PREFIX}/include)
ferrule_precompile(ferrule_torch HEADERS ATen/core/Tensor.h ATen/core/class_type.h torch/csrc/jit/ir/ir.h)

add_library(ferrule_torch_bridge MODULE ${folder}/interpreter.h)
set_target_properties(ferrule_torch_bridge PROPERTIES
  LINKER_LANGUAGE CXX
  LINK_DEPENDS ${folder}/exports.map
  SKIP_BUILD_RPATH ON)
target_link_libraries(ferrule_torch_bridge PRIVATE
  ferrule_torch ${FERRULE_TORCH_PREFIX}/lib/libtorch_cpu.so ${FERRULE_TORCH_PREFIX}/lib/libc10.so)
target_link_options(ferrule_torch_bridge PRIVATE
  LINKER:--undefined=ferrule_fallback LINKER:--version-script=${folder}/exports.map LINKER:--gc-sections
  LINKER:--as-needed LINKER:-z,defs LINKER:-z,nodelete)
