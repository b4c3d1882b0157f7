# Build this folder alone, or call add_subdirectory on it and link model_library.
cmake_minimum_required(VERSION 3.13)
project(model_project C)

add_library(model_library @kind @sources)
target_include_directories(model_library INTERFACE ${CMAKE_CURRENT_SOURCE_DIR})
target_compile_features(model_library PRIVATE c_std_99)
# These come after the project's own options: the results depend on IEEE arithmetic.
if(MSVC)
    # The run-time checks of a debug build rule out /O2.
    target_compile_options(model_library PRIVATE /fp:precise $<$<NOT:$<CONFIG:Debug>>:/O2>
        $<$<C_COMPILER_ID:Clang>:/clang:-ffp-contract=off>)
elseif(CMAKE_C_COMPILER_ID MATCHES "GNU|Clang")
    target_compile_options(model_library PRIVATE @flags)
endif()
if(UNIX)
    target_link_libraries(model_library PUBLIC m)
endif()
