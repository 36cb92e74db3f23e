# Puts the dashboard into cloche-serve, with the npm packages that it uses if they are at hand.
file(READ ${PROJECT_SOURCE_DIR}/package.json manifest)
set_property(DIRECTORY APPEND PROPERTY CMAKE_CONFIGURE_DEPENDS package.json)

# Adds the files below folder that match the patterns, each under prefix and its path from there.
macro(cloche_web_files prefix folder)
  set(patterns ${ARGN})
  list(TRANSFORM patterns PREPEND ${folder}/)
  file(GLOB_RECURSE found CONFIGURE_DEPENDS RELATIVE ${folder} ${patterns})
  foreach(file IN LISTS found)
    list(LENGTH web_inputs n)
    list(APPEND web_inputs ${folder}/${file})
    string(APPEND web_data "EMBED(${n}, \"${folder}/${file}\");\n")
    string(APPEND web_rows "    { \"${prefix}${file}\", web_start_${n}, web_end_${n} },\n")
  endforeach()
endmacro()

macro(cloche_web_package name)
  string(JSON version GET ${manifest} dependencies ${name})
  list(APPEND web_packages ${name}@${version})
  # make fetches the first, and the tests the second.
  file(GLOB places CONFIGURE_DEPENDS ${PROJECT_SOURCE_DIR}/build/web/node_modules/${name}
    ${PROJECT_SOURCE_DIR}/node_modules/${name})
  if(places)
    list(GET places 0 place)
    cloche_web_files(packages/${name}/ ${place} LICENSE* ${ARGN})
  else()
    message(STATUS "No ${name}: the dashboard will say how to install it")
  endif()
endmacro()

cloche_web_files("" ${PROJECT_SOURCE_DIR}/web *.html *.css *.js *.svg)
cloche_web_package(@novnc/novnc core/*.js vendor/*.js)
cloche_web_package(@xterm/addon-fit lib/addon-fit.mjs)
cloche_web_package(@xterm/xterm lib/xterm.mjs css/xterm.css)
list(JOIN web_packages " " web_packages)

file(CONFIGURE OUTPUT web_files.c @ONLY CONTENT [[
#include "server/web/web.h"
#define EMBED(n, path) \
    __asm__(".pushsection .rodata\nweb_start_" #n ": .incbin \"" path "\"\n" \
            "web_end_" #n ":\n.popsection"); \
    extern const char web_start_##n[], web_end_##n[]
@web_data@
const struct web_file web_files[] = {
@web_rows@    { 0 },
};
const char web_packages[] = "@web_packages@";
]])
set_source_files_properties(${PROJECT_BINARY_DIR}/web_files.c PROPERTIES
  OBJECT_DEPENDS "${web_inputs}")
target_sources(server_web PRIVATE ${PROJECT_BINARY_DIR}/web_files.c)
