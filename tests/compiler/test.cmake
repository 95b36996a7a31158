file(GLOB generator CONFIGURE_DEPENDS ${CMAKE_CURRENT_LIST_DIR}/random/*.cpp)
target_sources(compiler_test PRIVATE ${generator})
