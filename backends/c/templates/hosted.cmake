
# Kernels keep scratch on the stack, and WebAssembly's default of 64 KiB would overflow unnoticed.
if(EMSCRIPTEN)
    target_link_options(model_library INTERFACE -sSTACK_SIZE=1048576)
elseif(CMAKE_SYSTEM_NAME STREQUAL "WASI" OR CMAKE_C_COMPILER_TARGET MATCHES "^wasm")
    target_link_options(model_library INTERFACE -Wl,-z,stack-size=1048576)
endif()

# For threads, link model_pool too.
add_library(model_pool STATIC EXCLUDE_FROM_ALL model_pool.c)
target_include_directories(model_pool INTERFACE ${CMAKE_CURRENT_SOURCE_DIR})
target_compile_features(model_pool PRIVATE c_std_99)
if(NOT MSVC)
    target_compile_options(model_pool PRIVATE -O2)
endif()
if(UNIX)
    find_package(Threads)
    target_link_libraries(model_pool PUBLIC ${CMAKE_THREAD_LIBS_INIT})
endif()

# With BUILD_SHARED_LIBS, the library also has the interface of shared/tosac_net.h.
get_target_property(model_library_type model_library TYPE)
if(model_library_type STREQUAL "SHARED_LIBRARY")
    target_sources(model_library PRIVATE shared/tosac_net.c model_pool.c)
    target_link_libraries(model_library PRIVATE ${CMAKE_THREAD_LIBS_INIT})
    set_target_properties(model_library PROPERTIES WINDOWS_EXPORT_ALL_SYMBOLS ON)
    set_target_properties(model_pool PROPERTIES POSITION_INDEPENDENT_CODE ON)
endif()

if(CMAKE_SOURCE_DIR STREQUAL CMAKE_CURRENT_SOURCE_DIR)
    add_executable(model_example example/main.c)
    target_link_libraries(model_example PRIVATE model_library)
endif()
