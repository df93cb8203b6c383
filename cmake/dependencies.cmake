find_package(Threads REQUIRED)

# Highway, fmt, RapidJSON, CLI11 and protozero are used as headers alone, so the program needs none of them at run time.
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

# Defines the target opdiff_NAME. The archive comes first, so that the program runs where the library is not installed.
function(opdiff_find_library name package)
  string(TOUPPER "OPDIFF_${name}" prefix)
  find_library(${prefix}_LIBRARY NAMES lib${name}.a ${name})
  find_path(${prefix}_INCLUDE ${name}.h)
  if(NOT ${prefix}_LIBRARY OR NOT ${prefix}_INCLUDE)
    message(FATAL_ERROR "lib${name} was not found. Install ${package}, or run ./dev build.")
  endif()
  add_library(opdiff_${name} UNKNOWN IMPORTED)
  set_target_properties(opdiff_${name} PROPERTIES IMPORTED_LOCATION ${${prefix}_LIBRARY}
                                                  INTERFACE_INCLUDE_DIRECTORIES ${${prefix}_INCLUDE})
endfunction()

opdiff_find_header(hwy/highway.h libhwy-dev)
opdiff_find_header(fmt/format.h libfmt-dev)
target_include_directories(opdiff_headers SYSTEM INTERFACE ${PROJECT_BINARY_DIR}/headers)

if(NOT OPDIFF_KERNEL_ONLY)
  opdiff_find_header(rapidjson/reader.h rapidjson-dev)
  opdiff_find_header(CLI/CLI.hpp libcli11-dev)
  opdiff_find_header(protozero/pbf_reader.hpp libprotozero-dev)
  find_package(ZLIB REQUIRED)

  opdiff_find_library(yaml libyaml-dev)
  opdiff_find_library(expat libexpat1-dev)
endif()
