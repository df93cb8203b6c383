cmake_minimum_required(VERSION 3.16)
project(first_fault LANGUAGES CXX)

find_package(opdiff 0.1 REQUIRED)
add_executable(first_fault main.cc)
target_link_libraries(first_fault PRIVATE opdiff::opdiff)
