target_link_libraries(ferrule_client PRIVATE ${CMAKE_DL_LIBS})
