# One libFuzzer program for each target, for the fuzz preset. Other builds make fuzz_test from the same targets.

# With -fPIE, programs could not use the layers' precompiled header.
set(CMAKE_CXX_COMPILE_OPTIONS_PIE -fPIC)

# Merging needs these layers to link, but runs little of them. Bare, they compile several times as fast.
opdiff_precompile(bare)
foreach(name precompiled_bare measure match match_ascend diagnose shard models)
  target_compile_options(opdiff_${name} PRIVATE -O0 -g0 -fno-sanitize=all)
  if(NOT name STREQUAL precompiled_bare)
    set_target_properties(opdiff_${name} PROPERTIES PRECOMPILE_HEADERS_REUSE_FROM opdiff_precompiled_bare)
  endif()
endforeach()

# RapidJSON adds to a null pointer to learn that its stack is empty.
set_source_files_properties(${PROJECT_SOURCE_DIR}/src/formats/text/json.cc TARGET_DIRECTORY opdiff_formats PROPERTIES
                            COMPILE_OPTIONS -fno-sanitize=pointer-overflow SKIP_PRECOMPILE_HEADERS ON)

add_library(fuzz_driver OBJECT target.cc libfuzzer.cc)
target_include_directories(fuzz_driver PUBLIC ..)
target_link_libraries(fuzz_driver PUBLIC opdiff_formats)
target_link_options(fuzz_driver PUBLIC -fsanitize=fuzzer)

function(opdiff_fuzzer name layer)
  add_executable(fuzz_${name} targets/${name}.cc ${ARGN})
  target_link_libraries(fuzz_${name} PRIVATE fuzz_driver opdiff_${layer})
  opdiff_use_precompiled(fuzz_${name} standard)
  set_target_properties(fuzz_${name} PROPERTIES RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR})
endfunction()

opdiff_fuzzer(pickle formats)
opdiff_fuzzer(npy formats)
opdiff_fuzzer(safetensors formats)
opdiff_fuzzer(gguf formats)
opdiff_fuzzer(quantized formats)
opdiff_fuzzer(distributed formats)
opdiff_fuzzer(rank_files formats)
opdiff_fuzzer(mindspore formats)
opdiff_fuzzer(onnx formats)
opdiff_fuzzer(dump_json read)
opdiff_fuzzer(ascend read)
opdiff_fuzzer(om read)
opdiff_fuzzer(polygraphy formats)
opdiff_fuzzer(sglang read)
opdiff_fuzzer(kernels read)
# What merging does run of the bare layers is compiled again.
file(GLOB merging CONFIGURE_DEPENDS ${PROJECT_SOURCE_DIR}/src/diagnose/ranks/*.cc
     ${PROJECT_SOURCE_DIR}/src/diagnose/merge.cc ${PROJECT_SOURCE_DIR}/src/diagnose/finding.cc)
opdiff_fuzzer(parts parts ${merging})
