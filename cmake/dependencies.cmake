find_package(Threads REQUIRED)

# Highway, fmt, RapidJSON and CLI11 are used as headers alone, so the program needs none of them at run time.
add_library(opdiff_headers INTERFACE)
target_compile_definitions(opdiff_headers INTERFACE FMT_HEADER_ONLY)

function(opdiff_find_header header package)
  string(MAKE_C_IDENTIFIER "OPDIFF_${package}" variable)
  find_path(${variable} ${header})
  if(NOT ${variable})
    message(FATAL_ERROR "${header} was not found. Install ${package}, or run ./dev build.")
  endif()
  # Link to the one folder, so that a cross build sees none of the host's other headers.
  string(REGEX REPLACE "/.*" "" folder ${header})
  file(MAKE_DIRECTORY ${PROJECT_BINARY_DIR}/headers)
  file(CREATE_LINK ${${variable}}/${folder} ${PROJECT_BINARY_DIR}/headers/${folder} SYMBOLIC)
endfunction()

opdiff_find_header(hwy/highway.h libhwy-dev)
opdiff_find_header(fmt/format.h libfmt-dev)
target_include_directories(opdiff_headers SYSTEM INTERFACE ${PROJECT_BINARY_DIR}/headers)

if(NOT OPDIFF_KERNEL_ONLY)
  opdiff_find_header(rapidjson/reader.h rapidjson-dev)
  opdiff_find_header(CLI/CLI.hpp libcli11-dev)
  find_package(ZLIB REQUIRED)

  # The archive comes first, so that the program runs where libyaml is not installed.
  find_library(OPDIFF_YAML_LIBRARY NAMES libyaml.a yaml)
  find_path(OPDIFF_YAML_INCLUDE yaml.h)
  if(NOT OPDIFF_YAML_LIBRARY OR NOT OPDIFF_YAML_INCLUDE)
    message(FATAL_ERROR "libyaml was not found. Install libyaml-dev, or run ./dev build.")
  endif()
  add_library(opdiff_yaml UNKNOWN IMPORTED)
  set_target_properties(opdiff_yaml PROPERTIES IMPORTED_LOCATION ${OPDIFF_YAML_LIBRARY}
                                               INTERFACE_INCLUDE_DIRECTORIES ${OPDIFF_YAML_INCLUDE})
endif()
