cmake_minimum_required(VERSION 3.25)
set(CMAKE_BUILD_TYPE Release CACHE STRING "The kind of build")
set(CMAKE_CXX_FLAGS_RELEASE "-O2 -DNDEBUG" CACHE STRING "The flags of a release build")
# pyproject.toml reads the version from this line.
project(opdiff VERSION 0.1.0 LANGUAGES NONE)

option(OPDIFF_TESTS "Build the tests" OFF)
option(OPDIFF_FUZZERS "Build the libFuzzer programs, as the fuzz preset does" OFF)
option(OPDIFF_BENCHMARKS "Build the benchmark programs" OFF)
option(OPDIFF_PYTHON_MODULE "Build the Python module, with the nanobind of Python_EXECUTABLE" OFF)
option(OPDIFF_WERROR "Treat warnings as errors" OFF)
option(OPDIFF_KERNEL_ONLY "Build only the kernels and their tests, for cross builds" OFF)

include(cmake/requirements.cmake)
enable_language(CXX)

set(CMAKE_CXX_STANDARD 20)
set(CMAKE_CXX_STANDARD_REQUIRED ON)
set(CMAKE_CXX_EXTENSIONS OFF)
# One set of objects serves the program, the library and the Python module. Hidden symbols keep it as fast as without.
set(CMAKE_POSITION_INDEPENDENT_CODE ON)
set(CMAKE_CXX_VISIBILITY_PRESET hidden)
set(CMAKE_EXPORT_COMPILE_COMMANDS ON)
# Contraction would make a result depend on what the compiler chose to fuse.
add_compile_options(-Wall -Wextra -Wshadow -Wno-missing-field-initializers -ffp-contract=off
                    $<$<BOOL:${OPDIFF_WERROR}>:-Werror>)

include(cmake/dependencies.cmake)
include(cmake/compile_time.cmake)
include(cmake/embed.cmake)

# One library for each folder of src/. A layer links only what it may use.
function(opdiff_layer name)
  file(GLOB_RECURSE sources CONFIGURE_DEPENDS src/${name}/*.cc)
  list(FILTER sources EXCLUDE REGEX "/main\\.cc$")
  add_library(opdiff_${name} STATIC ${sources})
  target_include_directories(opdiff_${name} PUBLIC include src PRIVATE ${PROJECT_BINARY_DIR}/generated)
  opdiff_embed_texts(${name})
  opdiff_use_precompiled(opdiff_${name} standard)
  target_link_libraries(opdiff_${name} PUBLIC ${ARGN})
endfunction()

opdiff_layer(base opdiff_headers Threads::Threads)
opdiff_layer(tensor opdiff_base)
opdiff_layer(measure opdiff_tensor)
set_source_files_properties(src/base/version.cc PROPERTIES COMPILE_DEFINITIONS OPDIFF_VERSION="${PROJECT_VERSION}")

if(NOT OPDIFF_KERNEL_ONLY)
  opdiff_layer(formats opdiff_tensor ZLIB::ZLIB opdiff_deflate opdiff_yaml opdiff_expat)
  opdiff_layer(run opdiff_tensor)
  opdiff_layer(read opdiff_run opdiff_formats)
  if(CMAKE_SYSTEM_PROCESSOR MATCHES "x86_64|AMD64")
    set_source_files_properties(src/read/recording/content_hash_avx2.cc PROPERTIES COMPILE_OPTIONS -mavx2
                                                                                   SKIP_PRECOMPILE_HEADERS ON)
  endif()
  opdiff_layer(record opdiff_read)
  opdiff_layer(match opdiff_run)
  opdiff_layer(match_ascend opdiff_read opdiff_match)
  opdiff_layer(diagnose opdiff_match opdiff_measure)
  opdiff_layer(judge opdiff_diagnose)
  opdiff_layer(shard opdiff_diagnose)
  opdiff_layer(port opdiff_diagnose)
  opdiff_layer(weights opdiff_diagnose)
  opdiff_layer(models opdiff_read opdiff_diagnose)
  opdiff_layer(compare opdiff_judge opdiff_match_ascend opdiff_models opdiff_port opdiff_shard opdiff_weights)
  opdiff_layer(report opdiff_compare)
  opdiff_layer(compat opdiff_compare)
  opdiff_layer(parts opdiff_report)
  opdiff_layer(api opdiff_parts)
  opdiff_layer(cli opdiff_parts opdiff_compat)

  add_executable(opdiff src/cli/main.cc)
  target_link_libraries(opdiff PRIVATE opdiff_cli)
  include(cmake/install.cmake)
endif()

if(OPDIFF_PYTHON_MODULE)
  add_subdirectory(python)
endif()

if(OPDIFF_TESTS)
  enable_testing()
  add_subdirectory(tests)
endif()

if(OPDIFF_FUZZERS)
  add_subdirectory(tests/fuzz)
endif()

if(OPDIFF_BENCHMARKS)
  add_subdirectory(bench)
endif()
