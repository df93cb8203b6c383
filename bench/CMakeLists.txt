find_package(benchmark REQUIRED)

file(GLOB kernel_benchmarks CONFIGURE_DEPENDS *_bench.cc)
add_executable(kernel_bench ${kernel_benchmarks})
target_link_libraries(kernel_bench PRIVATE opdiff_measure opdiff_formats benchmark::benchmark_main)

add_executable(read_files read_files.cc)
target_link_libraries(read_files PRIVATE opdiff_base)

add_library(slow_storage MODULE slow_storage.cc)
target_link_libraries(slow_storage PRIVATE ${CMAKE_DL_LIBS})
