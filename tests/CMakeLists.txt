find_package(GTest REQUIRED)
find_package(rapidcheck REQUIRED)

# One program for each layer that has tests. Each links that layer alone.
foreach(layer base tensor formats measure run read match diagnose compare compat)
  file(GLOB_RECURSE sources CONFIGURE_DEPENDS ${layer}/*.cc)
  if(sources AND TARGET opdiff_${layer})
    add_executable(${layer}_test ${sources})
    target_include_directories(${layer}_test PRIVATE .)
    target_link_libraries(${layer}_test PRIVATE opdiff_${layer} GTest::gmock_main rapidcheck)
    add_test(NAME ${layer} COMMAND ${layer}_test)
  endif()
endforeach()
