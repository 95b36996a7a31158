find_package(hwy CONFIG REQUIRED)
# The static library brings only the routines in use, and cannot meet NumPy's or SciPy's copy.
find_library(FERRULE_OPENBLAS libopenblas.a REQUIRED)
find_path(FERRULE_LAPACK_INCLUDE lapack.h PATH_SUFFIXES openblas REQUIRED)

target_include_directories(ferrule_runtime SYSTEM PRIVATE ${FERRULE_LAPACK_INCLUDE})
target_link_libraries(ferrule_runtime PRIVATE hwy::hwy_contrib ${FERRULE_OPENBLAS})
# See cpu/lapack/openblas_hooks.cpp.
target_link_options(ferrule_runtime INTERFACE
  LINKER:--wrap=getenv LINKER:--wrap=openblas_num_threads_env LINKER:--undefined=__wrap_openblas_num_threads_env)
set_source_files_properties(${CMAKE_CURRENT_LIST_DIR}/cpu/gemm_kernels.cpp ${CMAKE_CURRENT_LIST_DIR}/cpu/lapack/medium.cpp
  ${CMAKE_CURRENT_LIST_DIR}/cpu/softmax_row.cpp
  PROPERTIES COMPILE_OPTIONS -ffp-contract=fast)
# Vectors pass only between functions that are always inlined.
set_source_files_properties(${CMAKE_CURRENT_LIST_DIR}/cpu/narrow/widening.cpp
  PROPERTIES COMPILE_OPTIONS "-ffp-contract=fast;-Wno-psabi")
set_source_files_properties(${CMAKE_CURRENT_LIST_DIR}/cpu/fft.cpp ${CMAKE_CURRENT_LIST_DIR}/cpu/fft_plan.cpp
  PROPERTIES COMPILE_OPTIONS "-ffp-contract=fast;-fopenmp-simd")
target_link_libraries(ferrule_runtime PUBLIC ${CMAKE_DL_LIBS})
