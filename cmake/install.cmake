# What cmake --install gives: the program, and one library for find_package(opdiff). A wheel takes only the program.
if(SKBUILD)
  # The program itself, as a launcher would add Python's start to each run.
  install(TARGETS opdiff DESTINATION ${SKBUILD_SCRIPTS_DIR} COMPONENT python)
  return()
endif()

include(CMakePackageConfigHelpers)
include(GNUInstallDirs)

# Shared, so that its users need none of our dependencies. The headers' structs may grow with each minor version.
add_library(opdiff_library SHARED $<TARGET_OBJECTS:opdiff_api>)
add_library(opdiff::opdiff ALIAS opdiff_library)
set(exports ${CMAKE_CURRENT_LIST_DIR}/exports.map)
set_target_properties(opdiff_library PROPERTIES OUTPUT_NAME opdiff EXPORT_NAME opdiff VERSION ${PROJECT_VERSION}
                      SOVERSION ${PROJECT_VERSION_MAJOR}.${PROJECT_VERSION_MINOR} LINK_DEPENDS ${exports})
target_link_libraries(opdiff_library PRIVATE opdiff_parts)
target_link_options(opdiff_library PRIVATE LINKER:--version-script=${exports})
target_compile_features(opdiff_library INTERFACE cxx_std_17)
file(GLOB public_headers CONFIGURE_DEPENDS include/opdiff/*.h)
target_sources(opdiff_library PUBLIC FILE_SET HEADERS BASE_DIRS include FILES ${public_headers})

set(package_folder ${CMAKE_INSTALL_LIBDIR}/cmake/opdiff)
write_basic_package_version_file(opdiff-config-version.cmake COMPATIBILITY SameMajorVersion)
install(TARGETS opdiff)
install(TARGETS opdiff_library EXPORT opdiff FILE_SET HEADERS INCLUDES DESTINATION ${CMAKE_INSTALL_INCLUDEDIR})
install(EXPORT opdiff NAMESPACE opdiff:: FILE opdiff-config.cmake DESTINATION ${package_folder})
install(FILES ${PROJECT_BINARY_DIR}/opdiff-config-version.cmake DESTINATION ${package_folder})
