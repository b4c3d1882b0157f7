
# Only kernels get a processor's options, so that the driver can check the processor before they run.
include(CheckCCompilerFlag)
function(model_tune cpu flags msvc_flags)
    if(MSVC)
        set(flags "${msvc_flags}")
    elseif(MINGW AND CMAKE_C_COMPILER_ID STREQUAL "GNU")
        # On Windows, gcc does not align the vectors that it keeps on the stack.
        string(APPEND flags " -Wa,-muse-unaligned-vector-move")
    endif()
    set(CMAKE_TRY_COMPILE_TARGET_TYPE STATIC_LIBRARY)
    string(MAKE_C_IDENTIFIER "TOSAC_BUILDS_FOR_${cpu}" is_accepted)
    check_c_compiler_flag("${flags}" ${is_accepted})
    if(${is_accepted})
        set_source_files_properties(${ARGN} PROPERTIES COMPILE_FLAGS "${flags}")
    else()
        message(STATUS "model: this compiler does not build for ${cpu}, so those kernels are plain C")
    endif()
endfunction()
