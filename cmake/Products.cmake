# What users get beside the plugin. Everything lands at the top of the build folder, from where
# tools/package.py lays it out.

# libferrule.so: the API of include/ferrule and the C functions behind the Python package. It cannot be
# unloaded, because a plugin may call back into it.
set(exports ${CMAKE_CURRENT_LIST_DIR}/libferrule.map)
add_library(ferrule_library SHARED ${PROJECT_SOURCE_DIR}/include/ferrule/export.h)
set_target_properties(ferrule_library PROPERTIES OUTPUT_NAME ferrule LINKER_LANGUAGE CXX LINK_DEPENDS ${exports})
target_include_directories(ferrule_library INTERFACE ${PROJECT_SOURCE_DIR}/include)
target_link_libraries(ferrule_library PRIVATE
  $<LINK_LIBRARY:WHOLE_ARCHIVE,ferrule_bindings,ferrule_model,ferrule_values,ferrule_client,ferrule_base>)
foreach(layer bindings model values client base)
  set_target_properties(ferrule_library PROPERTIES LINK_LIBRARY_OVERRIDE_ferrule_${layer} WHOLE_ARCHIVE)
endforeach()
target_link_options(ferrule_library PRIVATE
  LINKER:--version-script=${exports} LINKER:--gc-sections LINKER:--as-needed LINKER:-z,defs LINKER:-z,nodelete)

# ferrule_product(TARGET NAME) places a product that its layer defines. One that cannot be built here, for
# want of PyTorch or a JDK, becomes a target that does nothing.
function(ferrule_product target name)
  if(TARGET ${target})
    set_target_properties(${target} PROPERTIES
      OUTPUT_NAME ${name}
      LIBRARY_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}
      RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR})
  else()
    add_custom_target(${target})
  endif()
endfunction()
ferrule_product(ferrule_command ferrule)
ferrule_product(ferrule_torch_bridge ferrule_torch)
ferrule_product(ferrule_jni_library ferrule_jni)

# The interface only grows, but a minor version may still change the layout of its types.
include(CMakePackageConfigHelpers)
write_basic_package_version_file(ferrule-config-version.cmake COMPATIBILITY SameMinorVersion)

# The products need their libraries beside them under private names, which install(TARGETS) cannot do.
install(CODE "
  set(ENV{FERRULE_ENV} \"$ENV{FERRULE_ENV}\")
  execute_process(COMMAND_ERROR_IS_FATAL ANY COMMAND \"$ENV{FERRULE_ENV}/bin/python\"
    \"${PROJECT_SOURCE_DIR}/tools/package.py\" install \"${PROJECT_BINARY_DIR}\" \"\$ENV{DESTDIR}\${CMAKE_INSTALL_PREFIX}\")")
