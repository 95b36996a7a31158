find_package(hwy CONFIG REQUIRED)
# The static library brings only the routines in use, and cannot meet NumPy's or SciPy's copy.
find_library(FERRULE_OPENBLAS libopenblas.a REQUIRED)
find_path(FERRULE_LAPACK_INCLUDE lapack.h PATH_SUFFIXES openblas REQUIRED)

target_include_directories(ferrule_runtime SYSTEM PRIVATE ${FERRULE_LAPACK_INCLUDE})
target_link_libraries(ferrule_runtime PRIVATE hwy::hwy_contrib ${FERRULE_OPENBLAS})
# See cpu/lapack/openblas_hooks.cpp.
target_link_options(ferrule_runtime INTERFACE
  LINKER:--wrap=getenv LINKER:--wrap=openblas_num_threads_env LINKER:--undefined=__wrap_openblas_num_threads_env)
# See cpu/lapack/replacements.cpp.
set(real_routines gemm syr2k gemv symv ger geqrf orgqr ormqr ormlq laed3 lasd3)
set(complex_routines gemm her2k gemv hemv gerc geqrf ungqr unmqr unmlq)
foreach(routine IN LISTS real_routines)
  target_link_options(ferrule_runtime INTERFACE LINKER:--wrap=s${routine}_,--wrap=d${routine}_)
endforeach()
foreach(routine IN LISTS complex_routines)
  target_link_options(ferrule_runtime INTERFACE LINKER:--wrap=c${routine}_,--wrap=z${routine}_)
endforeach()
target_link_options(ferrule_runtime INTERFACE LINKER:--undefined=__wrap_sgemm_)
set_source_files_properties(${CMAKE_CURRENT_LIST_DIR}/cpu/lapack/tiny.cpp
  PROPERTIES COMPILE_OPTIONS "-ffp-contract=fast;-fopenmp-simd;-fno-math-errno")
set_source_files_properties(${CMAKE_CURRENT_LIST_DIR}/cpu/gemm_kernels.cpp ${CMAKE_CURRENT_LIST_DIR}/cpu/lapack/medium.cpp
  ${CMAKE_CURRENT_LIST_DIR}/cpu/lapack/vector_products.cpp ${CMAKE_CURRENT_LIST_DIR}/cpu/softmax_row.cpp
  PROPERTIES COMPILE_OPTIONS -ffp-contract=fast)
# Their loops are a vector or two long, so an unrolled body would never run.
set_source_files_properties(${CMAKE_CURRENT_LIST_DIR}/cpu/fft/axis.cpp ${CMAKE_CURRENT_LIST_DIR}/cpu/fft/long_line.cpp
  ${CMAKE_CURRENT_LIST_DIR}/cpu/fft/plan.cpp
  PROPERTIES COMPILE_OPTIONS "-ffp-contract=fast;-fopenmp-simd;-fno-unroll-loops")
# Vectors pass only between functions that are always inlined.
set_source_files_properties(${CMAKE_CURRENT_LIST_DIR}/cpu/narrow/widening.cpp
  PROPERTIES COMPILE_OPTIONS "-ffp-contract=fast;-Wno-psabi")
target_link_libraries(ferrule_runtime PUBLIC ${CMAKE_DL_LIBS})
