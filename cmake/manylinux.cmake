# Builds for glibc 2.17 with the toolchain that ./dev package installs. The environment's OPDIFF_TOOLCHAIN names its
# folder, and OPDIFF_ARCH the processor: x86_64 or aarch64.
set(CMAKE_SYSTEM_NAME Linux)
set(CMAKE_SYSTEM_PROCESSOR $ENV{OPDIFF_ARCH})
set(CMAKE_CXX_COMPILER $ENV{OPDIFF_TOOLCHAIN}/bin/$ENV{OPDIFF_ARCH}-conda-linux-gnu-g++)
set(CMAKE_CXX_FLAGS_INIT -Wno-psabi)

# An old system's libstdc++ knows no C++20. The other libraries are found as archives, in a folder that has nothing else.
set(CMAKE_EXE_LINKER_FLAGS_INIT "-static-libstdc++ -static-libgcc")
set(CMAKE_MODULE_LINKER_FLAGS_INIT "-static-libstdc++ -static-libgcc")
set(CMAKE_PREFIX_PATH $ENV{OPDIFF_TOOLCHAIN}/archives)
set(OPDIFF_OLD_GLIBC ON)
