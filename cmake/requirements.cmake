# Looks for all that a build needs before anything is compiled, so that one message can name all that is missing.
set(missing_packages)

if(NOT DEFINED CMAKE_CXX_COMPILER)
  include(CheckLanguage)
  check_language(CXX)
  if(NOT CMAKE_CXX_COMPILER)
    list(APPEND missing_packages g++)
  endif()
  # The check drops any arguments that CXX holds.
  unset(CMAKE_CXX_COMPILER)
  unset(CMAKE_CXX_COMPILER CACHE)
endif()

# Sets OPDIFF_<NAME>_INCLUDE, where the name is the header's folder, or else its stem without "lib".
macro(opdiff_require header package)
  string(REGEX REPLACE "^lib|[/.].*" "" name ${header})
  string(TOUPPER ${name} name)
  find_path(OPDIFF_${name}_INCLUDE ${header})
  if(NOT OPDIFF_${name}_INCLUDE)
    list(APPEND missing_packages ${package})
  endif()
endmacro()

opdiff_require(hwy/highway.h libhwy-dev)
opdiff_require(fmt/format.h libfmt-dev)
if(NOT OPDIFF_KERNEL_ONLY)
  opdiff_require(rapidjson/reader.h rapidjson-dev)
  opdiff_require(CLI/CLI.hpp libcli11-dev)
  opdiff_require(protozero/pbf_reader.hpp libprotozero-dev)
  opdiff_require(xxhash.h libxxhash-dev)
  opdiff_require(zlib.h zlib1g-dev)
  opdiff_require(libdeflate.h libdeflate-dev)
  opdiff_require(yaml.h libyaml-dev)
  opdiff_require(expat.h libexpat1-dev)
endif()

if(OPDIFF_PYTHON_MODULE AND Python_EXECUTABLE)
  execute_process(COMMAND ${Python_EXECUTABLE} -c "import sysconfig; print(sysconfig.get_path('include'), end='')"
                  OUTPUT_VARIABLE python_headers)
  if(python_headers AND NOT EXISTS ${python_headers}/Python.h)
    list(APPEND missing_packages python3-dev)
  endif()
endif()

if(missing_packages)
  list(JOIN missing_packages " " missing_packages)
  message(FATAL_ERROR "opdiff cannot be built, as some packages are missing. On Debian or Ubuntu, run\n"
                      "  apt-get install ${missing_packages}\n"
                      "Elsewhere, install your system's form of them. If they lie outside the usual folders, name "
                      "their prefix in the environment's CMAKE_PREFIX_PATH.")
endif()
