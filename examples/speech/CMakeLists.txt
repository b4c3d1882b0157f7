cmake_minimum_required(VERSION 3.13)
project(speech C)

set(FOLDERS "" CACHE PATH "Holds the folders voice, encoder and decoder, each compiled with that --name")
foreach(model voice encoder decoder)
    add_subdirectory(${FOLDERS}/${model} ${model})
endforeach()

add_executable(speak speak.c)
target_link_libraries(speak PRIVATE voice_library m)
add_executable(transcribe transcribe.c)
target_link_libraries(transcribe PRIVATE encoder_library decoder_library m)
