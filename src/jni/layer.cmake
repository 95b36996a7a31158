# libferrule_jni.so, which only calls libferrule.so. It is left out where the environment has no JDK.
find_path(FERRULE_JNI_INCLUDE jni.h PATHS ${CMAKE_PREFIX_PATH}/lib/jvm/include NO_DEFAULT_PATH)
if(NOT FERRULE_JNI_INCLUDE)
  set_target_properties(ferrule_jni PROPERTIES EXCLUDE_FROM_ALL ON)
  return()
endif()
target_include_directories(ferrule_jni SYSTEM PRIVATE ${FERRULE_JNI_INCLUDE} ${FERRULE_JNI_INCLUDE}/linux)

add_library(ferrule_jni_library MODULE $<TARGET_OBJECTS:ferrule_jni>)
set_target_properties(ferrule_jni_library PROPERTIES LINKER_LANGUAGE CXX)
target_link_libraries(ferrule_jni_library PRIVATE ferrule_library)
target_link_options(ferrule_jni_library PRIVATE LINKER:--as-needed LINKER:-z,defs)
