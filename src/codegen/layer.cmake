# LLVM is linked statically, and only the host's back end comes along.
find_package(LLVM REQUIRED CONFIG)
llvm_map_components_to_libnames(llvm_libraries nativecodegen  runtimedyld scalaropts instcombine)
target_include_directories(ferrule_codegen SYSTEM PRIVATE ${LLVM_INCLUDE_DIRS})
target_link_libraries(ferrule_codegen PRIVATE ${llvm_libraries})
