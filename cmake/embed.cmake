# The program carries its Python helpers and the report's page. src/LAYER/x.py becomes a string literal, for
#   constexpr std::string_view kScript =
#   #include "embedded/LAYER/x.py.inc"
#       ;
# They are written while configuring, so that clang-tidy finds them without a build.
function(opdiff_embed_texts layer)
  set(folder ${PROJECT_SOURCE_DIR}/src)
  file(GLOB_RECURSE texts CONFIGURE_DEPENDS RELATIVE ${folder} ${folder}/${layer}/*.py ${folder}/${layer}/*.html
       ${folder}/${layer}/*.css ${folder}/${layer}/*.js)
  foreach(text ${texts})
    set_property(DIRECTORY APPEND PROPERTY CMAKE_CONFIGURE_DEPENDS ${folder}/${text})
    file(READ ${folder}/${text} content)
    file(CONFIGURE OUTPUT ${PROJECT_BINARY_DIR}/generated/embedded/${text}.inc CONTENT "R\"opdiff(@content@)opdiff\"\n"
         @ONLY)
  endforeach()
endfunction()
