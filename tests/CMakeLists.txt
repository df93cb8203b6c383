if(CMAKE_CROSSCOMPILING)
  # The installed GoogleTest is built for the host, but Debian ships its source too.
  set(OPDIFF_GOOGLETEST_SOURCE /usr/src/googletest CACHE PATH "GoogleTest's source, for cross builds")
  add_subdirectory(${OPDIFF_GOOGLETEST_SOURCE} googletest EXCLUDE_FROM_ALL SYSTEM)
  foreach(library gtest gmock gmock_main)
    target_compile_options(${library} PRIVATE -w -O0)
  endforeach()
else()
  find_package(GTest REQUIRED)
endif()

set(test_libraries GTest::gmock_main)
if(OPDIFF_KERNEL_ONLY)
  set(layers measure)
else()
  set(layers base tensor formats measure run read match match_ascend shard port diagnose judge models compare report compat parts api cli)
  find_package(rapidcheck REQUIRED)
  list(APPEND test_libraries rapidcheck)
endif()

# Otherwise the header would be compiled with -fPIC, and be of no use to programs, which get -fPIE.
set(CMAKE_POSITION_INDEPENDENT_CODE OFF)
opdiff_precompile(tests gmock/gmock.h)
target_link_libraries(opdiff_precompiled_tests PRIVATE ${test_libraries})

function(opdiff_test name layer)
  add_executable(${name}_test ${ARGN})
  target_include_directories(${name}_test PRIVATE .)
  target_link_libraries(${name}_test PRIVATE opdiff_${layer} ${test_libraries})
  opdiff_use_precompiled(${name}_test tests)
  add_test(NAME ${name} COMMAND ${name}_test)
endfunction()

# One program for each layer that has tests. Each links that layer alone.
foreach(layer ${layers})
  file(GLOB_RECURSE sources CONFIGURE_DEPENDS ${layer}/*.cc)
  if(sources)
    opdiff_test(${layer} ${layer} ${sources})
  endif()
endforeach()

if(NOT OPDIFF_KERNEL_ONLY)
  file(GLOB targets CONFIGURE_DEPENDS fuzz/targets/*.cc)
  opdiff_test(fuzz parts fuzz/replay_test.cc fuzz/target.cc ${targets})
  # Only the fuzz preset links this. The target gives clang-tidy its flags.
  add_library(fuzz_driver OBJECT EXCLUDE_FROM_ALL fuzz/libfuzzer.cc)
  target_include_directories(fuzz_driver PRIVATE .)
  target_link_libraries(fuzz_driver PRIVATE opdiff_formats)

  set_tests_properties(api fuzz PROPERTIES WORKING_DIRECTORY ${PROJECT_SOURCE_DIR}) # They read files of the project.
  add_test(NAME install WORKING_DIRECTORY ${PROJECT_SOURCE_DIR}
           COMMAND bash tests/api/install_test.sh ${CMAKE_COMMAND} ${PROJECT_BINARY_DIR} -G ${CMAKE_GENERATOR}
                   -DCMAKE_CXX_COMPILER=${CMAKE_CXX_COMPILER} -DCMAKE_CXX_FLAGS=${CMAKE_CXX_FLAGS})
  # The test builds the example as a project of its own. This target gives clang-tidy its flags.
  add_executable(first_fault EXCLUDE_FROM_ALL ../examples/library/main.cc)
  target_link_libraries(first_fault PRIVATE opdiff::opdiff)
endif()
