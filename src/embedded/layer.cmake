# This layer is never linked into Ferrule. tools/embedded.py joins it with all that it needs of the other layers,
# LAPACK and the C++ library, in an archive for each architecture, from which models take their parts.
set_target_properties(ferrule_embedded PROPERTIES EXCLUDE_FROM_ALL ON)
add_custom_target(ferrule_archives)
add_dependencies(ferrule_archives ferrule_embedded)

set(aarch64 $ENV{FERRULE_ENV}/opt/aarch64)
file(GLOB aarch64_gcc ${aarch64}/lib/gcc/aarch64-conda-linux-gnu/*)
if(aarch64_gcc)
  file(GLOB_RECURSE shared CONFIGURE_DEPENDS src/runtime/cpu/*.cpp src/base/calls/*.cpp)
  list(FILTER shared EXCLUDE REGEX "/(isa|quick_sort|thread_memory)\\.cpp$")
  list(FILTER sources INCLUDE REGEX "\\.cpp$")
  foreach(name base/attributes base/bound base/error base/float_format base/tensor base/type kernel/libm runtime/copy
               runtime/families runtime/library_call values/size_expression)
    list(APPEND shared src/${name}.cpp)
  endforeach()
  add_library(ferrule_embedded_aarch64 STATIC EXCLUDE_FROM_ALL ${sources} ${shared})
  set_target_properties(ferrule_embedded_aarch64 PROPERTIES EXPORT_COMPILE_COMMANDS OFF)
  target_include_directories(ferrule_embedded_aarch64 PRIVATE src include)
  target_include_directories(ferrule_embedded_aarch64 SYSTEM PRIVATE ${aarch64}/include)
  target_compile_options(ferrule_embedded_aarch64 PRIVATE
    --no-default-config --target=aarch64-conda-linux-gnu --sysroot=${aarch64}/aarch64-conda-linux-gnu/sysroot
    --gcc-install-dir=${aarch64_gcc} -mno-outline-atomics -ffunction-sections -fdata-sections)
  ferrule_precompile(ferrule_embedded_aarch64)
  add_dependencies(ferrule_archives ferrule_embedded_aarch64)
endif()
