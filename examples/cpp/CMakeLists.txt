cmake_minimum_required(VERSION 3.20)
project(classify LANGUAGES CXX)

find_package(ferrule 0.1 REQUIRED)

add_executable(classify classify.cpp)
target_link_libraries(classify PRIVATE ferrule::ferrule)

add_executable(generate generate.cpp)
target_link_libraries(generate PRIVATE ferrule::ferrule)

find_package(Threads REQUIRED)
add_executable(data_parallel data_parallel.cpp)
target_link_libraries(data_parallel PRIVATE ferrule::ferrule Threads::Threads)
