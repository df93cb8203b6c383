# Targets for the libraries whose headers requirements.cmake has found.
find_package(Threads REQUIRED)

# Highway, fmt, RapidJSON, CLI11, protozero and xxHash are used as headers alone, so the program needs none at run time.
add_library(opdiff_headers INTERFACE)
target_compile_definitions(opdiff_headers INTERFACE FMT_HEADER_ONLY)
target_include_directories(opdiff_headers SYSTEM INTERFACE ${PROJECT_BINARY_DIR}/headers)

# Links to each one folder, so that a cross build sees none of the host's other headers.
function(opdiff_use_headers)
  file(MAKE_DIRECTORY ${PROJECT_BINARY_DIR}/headers)
  foreach(folder ${ARGN})
    string(TOUPPER ${folder} name)
    file(CREATE_LINK ${OPDIFF_${name}_INCLUDE}/${folder} ${PROJECT_BINARY_DIR}/headers/${folder} SYMBOLIC)
  endforeach()
endfunction()

# Defines the target opdiff_NAME. The archive comes first, so that the program runs where the library is not installed.
function(opdiff_find_library name)
  string(TOUPPER "OPDIFF_${name}" prefix)
  find_library(${prefix}_LIBRARY NAMES lib${name}.a ${name} REQUIRED)
  add_library(opdiff_${name} UNKNOWN IMPORTED)
  set_target_properties(opdiff_${name} PROPERTIES IMPORTED_LOCATION ${${prefix}_LIBRARY}
                                                  INTERFACE_INCLUDE_DIRECTORIES ${${prefix}_INCLUDE})
endfunction()

opdiff_use_headers(hwy fmt)

if(NOT OPDIFF_KERNEL_ONLY)
  opdiff_use_headers(rapidjson CLI protozero)
  file(CREATE_LINK ${OPDIFF_XXHASH_INCLUDE}/xxhash.h ${PROJECT_BINARY_DIR}/headers/xxhash.h SYMBOLIC)
  find_package(ZLIB REQUIRED)
  opdiff_find_library(deflate)
  opdiff_find_library(yaml)
  opdiff_find_library(expat)

  add_library(opdiff_old_glibc STATIC EXCLUDE_FROM_ALL cmake/old_glibc.cc)
  if(OPDIFF_OLD_GLIBC)
    target_link_libraries(opdiff_expat INTERFACE opdiff_old_glibc)
  endif()
endif()
