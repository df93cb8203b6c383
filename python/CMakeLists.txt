# The target opdiff_python leaves an importable package in BUILD/python/opdiff. The component "python" installs it.
find_package(Python 3.9 REQUIRED COMPONENTS Interpreter Development.Module ${SKBUILD_SABI_COMPONENT})
if(NOT nanobind_DIR)
  execute_process(COMMAND ${Python_EXECUTABLE} -m nanobind --cmake_dir OUTPUT_VARIABLE nanobind_ROOT
                  OUTPUT_STRIP_TRAILING_WHITESPACE ERROR_QUIET)
endif()
find_package(nanobind 2 CONFIG QUIET)
if(NOT nanobind_FOUND)
  message(FATAL_ERROR "nanobind 2 was not found. Run ${Python_EXECUTABLE} -m pip install 'nanobind>=2,<3'.")
endif()

set(package ${CMAKE_CURRENT_BINARY_DIR}/opdiff)

# STABLE_ABI takes effect where a wheel for CPython 3.12 or later asks for it.
file(GLOB sources CONFIGURE_DEPENDS binding/*.cc)
nanobind_add_module(opdiff_python STABLE_ABI NOMINSIZE NB_SUPPRESS_WARNINGS NB_DOMAIN opdiff ${sources})
foreach(library nanobind-static nanobind-static-abi3)
  if(TARGET ${library})
    target_compile_options(${library} PRIVATE -w) # Not our code.
  endif()
endforeach()
set_target_properties(opdiff_python PROPERTIES OUTPUT_NAME _core LIBRARY_OUTPUT_DIRECTORY ${package})
target_include_directories(opdiff_python PRIVATE ${CMAKE_CURRENT_SOURCE_DIR})
target_link_libraries(opdiff_python PRIVATE opdiff_report opdiff_compat opdiff_record)
# Another module's zlib or expat must not stand in for ours, nor ours for theirs.
target_link_options(opdiff_python PRIVATE LINKER:--exclude-libs,ALL)

# Links, so that an edit needs no build.
file(GLOB entries CONFIGURE_DEPENDS RELATIVE ${CMAKE_CURRENT_SOURCE_DIR}/opdiff opdiff/*)
list(REMOVE_ITEM entries __pycache__)
file(MAKE_DIRECTORY ${package})
foreach(entry ${entries})
  file(CREATE_LINK ${CMAKE_CURRENT_SOURCE_DIR}/opdiff/${entry} ${package}/${entry} SYMBOLIC)
endforeach()

install(TARGETS opdiff_python LIBRARY DESTINATION opdiff COMPONENT python EXCLUDE_FROM_ALL)
install(DIRECTORY opdiff DESTINATION . COMPONENT python EXCLUDE_FROM_ALL PATTERN __pycache__ EXCLUDE)
