# LLVM is linked statically, and only the back ends for x86-64, AArch64 and NVIDIA's GPUs come along.
find_package(LLVM REQUIRED CONFIG)
llvm_map_components_to_libnames(llvm_libraries nativecodegen AArch64CodeGen NVPTXCodeGen runtimedyld objcopy scalaropts instcombine bitreader)
target_include_directories(ferrule_codegen SYSTEM PRIVATE ${LLVM_INCLUDE_DIRS})
target_link_libraries(ferrule_codegen PRIVATE ${llvm_libraries})

# The few functions that GPU kernels call. Clang compiles them for GPUs without any part of CUDA.
set(rare_math ${CMAKE_CURRENT_BINARY_DIR}/rare_math)
file(CONFIGURE OUTPUT ${rare_math}_entry.cpp CONTENT [[
#include "kernel/rare_math.h"
extern "C" double ferrule_rare_math(int f, double x, double y) { return ferrule::kernel::rare::compute(f, x, y); }
]])
add_custom_command(OUTPUT ${rare_math}_bitcode.cpp
  COMMAND ${CMAKE_CXX_COMPILER} --no-default-config --target=nvptx64-nvidia-cuda -march=sm_70 --cuda-feature=+ptx78 -nogpulib -std=c++20 -Os
          -ffp-contract=off -fno-exceptions -I${PROJECT_SOURCE_DIR}/src -emit-llvm -c ${rare_math}_entry.cpp -o ${rare_math}.bc
  COMMAND ${CMAKE_COMMAND} -DFROM=${rare_math}.bc -DTO=${rare_math}_bitcode.cpp -DNAME=rare_math_bitcode
          -P ${PROJECT_SOURCE_DIR}/cmake/Embed.cmake
  DEPENDS ${PROJECT_SOURCE_DIR}/src/kernel/rare_math.h ${rare_math}_entry.cpp
  VERBATIM)
target_sources(ferrule_codegen PRIVATE ${rare_math}_bitcode.cpp)
