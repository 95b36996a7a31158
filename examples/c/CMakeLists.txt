cmake_minimum_required(VERSION 3.13...3.31)
project(ferrule_c_examples LANGUAGES C)

set(MODELS "" CACHE PATH "The folder that holds the libraries' folders")

if(EXISTS ${MODELS}/controller)
  add_subdirectory(${MODELS}/controller controller)
  add_executable(control control.c)
  target_link_libraries(control PRIVATE controller::controller)
endif()

if(EXISTS ${MODELS}/language)
  add_subdirectory(${MODELS}/language language)
  add_executable(generate generate.c)
  target_link_libraries(generate PRIVATE language::language)
endif()
