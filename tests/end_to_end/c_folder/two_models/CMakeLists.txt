cmake_minimum_required(VERSION 3.13)
project(two_models CXX)

add_subdirectory(${SHAPES_FOLDER} shapes)
add_subdirectory(${CACHE_FOLDER} cache)
add_executable(two_models main.cpp)
target_compile_options(two_models PRIVATE -std=c++11 -pedantic -Wall -Wextra -Werror)
target_link_libraries(two_models PRIVATE shapes_library cache_library cache_pool)
