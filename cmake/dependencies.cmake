find_package(PkgConfig REQUIRED)
pkg_check_modules(SECCOMP REQUIRED IMPORTED_TARGET libseccomp>=2.5)
pkg_check_modules(JANSSON REQUIRED IMPORTED_TARGET jansson>=2.14)
pkg_check_modules(SQLITE REQUIRED IMPORTED_TARGET sqlite3>=3.37)

# Programs take the library's archive where there is one; everything else takes the shared library.
function(cloche_dependency name package archive)
  add_library(${name} INTERFACE)
  find_library(${package}_ARCHIVE ${archive} HINTS ${${package}_LIBDIR})
  target_include_directories(${name} INTERFACE ${${package}_INCLUDE_DIRS})
  if(CLOCHE_STATIC AND ${package}_ARCHIVE)
    set(program "$<STREQUAL:$<TARGET_PROPERTY:TYPE>,EXECUTABLE>")
    target_link_libraries(${name} INTERFACE
      "$<IF:${program},${${package}_ARCHIVE},PkgConfig::${package}>")
  else()
    target_link_libraries(${name} INTERFACE PkgConfig::${package})
  endif()
endfunction()

cloche_dependency(cloche_jansson JANSSON libjansson.a)
cloche_dependency(cloche_sqlite SQLITE libsqlite3.a)
target_link_libraries(cloche_sqlite INTERFACE m)
