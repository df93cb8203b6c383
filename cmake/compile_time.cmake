# Most of a source's compile time goes into the standard library's headers, so they are compiled once. The lint preset
# does without, and so still finds a missing include.
if(DEFINED CMAKE_CXX_COMPILER_LAUNCHER)
  set(CMAKE_DISABLE_PRECOMPILE_HEADERS ON) # Another cache may not know how to treat them.
else()
  find_program(OPDIFF_CCACHE ccache)
  if(OPDIFF_CCACHE)
    # With relative paths in its keys, ccache serves a clone in any folder, and a wheel from the program's objects.
    # Python sets a locale for the wheel's build where there is none.
    set(CMAKE_CXX_COMPILER_LAUNCHER env CCACHE_SLOPPINESS=pch_defines,time_macros,include_file_mtime,include_file_ctime,locale
                                    CCACHE_BASEDIR=${PROJECT_SOURCE_DIR} CCACHE_NOHASHDIR=1
                                    CCACHE_DEPEND=1 CCACHE_INODECACHE=1 ${OPDIFF_CCACHE})
  endif()
endif()
if(NOT CMAKE_DISABLE_PRECOMPILE_HEADERS)
  add_compile_options($<$<CXX_COMPILER_ID:GNU>:-fpch-preprocess> # Both are for ccache.
                      "$<$<CXX_COMPILER_ID:Clang>:SHELL:-Xclang -fno-pch-timestamp>")
endif()

# Compiles the standard headers that most sources use, and any further ones, for opdiff_use_precompiled.
function(opdiff_precompile name)
  set(headers algorithm array atomic cmath condition_variable deque filesystem functional map memory mutex numeric
              optional set span string thread unordered_map variant vector fmt/core.h ${ARGN})
  list(TRANSFORM headers REPLACE ".+" "<\\0>")
  file(CONFIGURE OUTPUT ${PROJECT_BINARY_DIR}/generated/empty.cc CONTENT "")
  add_library(opdiff_precompiled_${name} OBJECT ${PROJECT_BINARY_DIR}/generated/empty.cc)
  set_target_properties(opdiff_precompiled_${name} PROPERTIES EXPORT_COMPILE_COMMANDS OFF)
  target_link_libraries(opdiff_precompiled_${name} PRIVATE opdiff_headers)
  target_precompile_headers(opdiff_precompiled_${name} PRIVATE ${headers})
endfunction()

function(opdiff_use_precompiled target name)
  target_precompile_headers(${target} REUSE_FROM opdiff_precompiled_${name})
endfunction()

opdiff_precompile(standard)

# Under the sanitizers, -Og takes about half the time of -O1 to compile. Only the loops over elements and over long runs
# repay more.
set(OPDIFF_HOT_OPTIONS "" CACHE STRING "Further compiler options for the sources where the time is spent")
set(hot base/*.cc tensor/*.cc measure/*.cc match/*.cc formats/text/json*.cc diagnose/inside.cc diagnose/replay/*.cc)
list(TRANSFORM hot PREPEND src/)
file(GLOB_RECURSE hot CONFIGURE_DEPENDS ${hot})
set_property(SOURCE ${hot} APPEND PROPERTY COMPILE_OPTIONS ${OPDIFF_HOT_OPTIONS})
