find_package(PkgConfig REQUIRED)
pkg_check_modules(SECCOMP REQUIRED IMPORTED_TARGET libseccomp>=2.5)
pkg_check_modules(JANSSON REQUIRED IMPORTED_TARGET jansson>=2.14)
pkg_check_modules(SQLITE REQUIRED IMPORTED_TARGET sqlite3>=3.37)
pkg_check_modules(ARCHIVE REQUIRED IMPORTED_TARGET libarchive>=3.6)
pkg_check_modules(CRYPTO REQUIRED IMPORTED_TARGET libcrypto>=3)
pkg_check_modules(CURL REQUIRED IMPORTED_TARGET libcurl>=7.85)

pkg_check_modules(TLS REQUIRED IMPORTED_TARGET libssl>=3 libcrypto zlib)

# Debian 12 has llhttp only as sources, which are lenient unless they are told otherwise.
pkg_check_modules(LLHTTP QUIET IMPORTED_TARGET libllhttp>=9)
if(LLHTTP_FOUND)
  add_library(cloche_llhttp INTERFACE)
  target_link_libraries(cloche_llhttp INTERFACE PkgConfig::LLHTTP)
else()
  find_path(LLHTTP_SOURCES llhttp.c PATHS /usr/share/llhttp REQUIRED)
  find_path(LLHTTP_HEADERS llhttp.h PATHS /usr/share/include/llhttp REQUIRED)
  add_library(cloche_llhttp STATIC
    ${LLHTTP_SOURCES}/api.c ${LLHTTP_SOURCES}/http.c ${LLHTTP_SOURCES}/llhttp.c)
  target_include_directories(cloche_llhttp SYSTEM PUBLIC ${LLHTTP_HEADERS})
  target_compile_definitions(cloche_llhttp PUBLIC LLHTTP_STRICT_MODE=1)
  target_compile_options(cloche_llhttp PRIVATE -w)
endif()

add_library(cloche_tls INTERFACE)
target_link_libraries(cloche_tls INTERFACE PkgConfig::TLS resolv)
add_library(cloche_archive INTERFACE)
target_link_libraries(cloche_archive INTERFACE PkgConfig::ARCHIVE PkgConfig::CRYPTO)
add_library(cloche_curl INTERFACE)
target_link_libraries(cloche_curl INTERFACE PkgConfig::CURL)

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
