# One library stands for NVIDIA's driver, cuBLASLt and cuDNN; docs/gpu.md says what it checks. It shares no code with
# Ferrule, and needs no C++ library where the bundle of the GPU tests is unpacked.
file(GLOB sources CONFIGURE_DEPENDS *.cpp)
add_library(mock_cuda SHARED ${sources})
set_target_properties(mock_cuda PROPERTIES OUTPUT_NAME cuda SUFFIX .so.1)
target_include_directories(mock_cuda PRIVATE ..)
target_link_options(mock_cuda PRIVATE -static-libstdc++ -static-libgcc LINKER:--exclude-libs,ALL)
foreach(name libcublasLt.so.12 libcudnn.so.9)
  file(CREATE_LINK libcuda.so.1 ${CMAKE_CURRENT_BINARY_DIR}/${name} SYMBOLIC)
endforeach()
