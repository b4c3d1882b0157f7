
# For threads, link model_pool too.
find_package(Threads)
if(CMAKE_USE_PTHREADS_INIT)
    add_library(model_pool STATIC EXCLUDE_FROM_ALL model_pool.c)
    target_include_directories(model_pool INTERFACE ${CMAKE_CURRENT_SOURCE_DIR})
    target_compile_options(model_pool PRIVATE -O2)
    target_link_libraries(model_pool PUBLIC Threads::Threads)
endif()

if(CMAKE_SOURCE_DIR STREQUAL CMAKE_CURRENT_SOURCE_DIR)
    add_executable(model_example example/main.c)
    target_link_libraries(model_example PRIVATE model_library)
endif()
