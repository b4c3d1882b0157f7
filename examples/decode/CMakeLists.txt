cmake_minimum_required(VERSION 3.13)
project(decode C)

set(MODEL_FOLDER "" CACHE PATH "A folder from `tosac compile --name llm`")
add_subdirectory(${MODEL_FOLDER} llm)
add_executable(decode decode.c)
target_link_libraries(decode PRIVATE llm_library llm_pool)
