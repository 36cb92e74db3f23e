# Init runs in images that may have no C library, and cloche-guest where there is no image yet, so
# both are static. With musl they are a tenth of the size that they have with glibc, and fork sooner.
set(musl_specs /usr/lib/${CMAKE_SYSTEM_PROCESSOR}-linux-musl/musl-gcc.specs)

function(cloche_bare_program name)
  list(TRANSFORM ARGN REPLACE "(.+)" "src/\\1/*.c" OUTPUT_VARIABLE patterns)
  file(GLOB sources CONFIGURE_DEPENDS ${patterns})
  list(FILTER sources EXCLUDE REGEX "/base/process\\.c$")
  add_executable(${name} ${sources})
  set_target_properties(${name} PROPERTIES BARE ON)
  target_link_options(${name} PRIVATE -static -no-pie)
  if(CMAKE_C_COMPILER_ID STREQUAL GNU AND EXISTS ${musl_specs})
    # The kernel's headers are looked for after musl's.
    target_compile_options(${name} PRIVATE -specs=${musl_specs}
      "SHELL:-idirafter /usr/include/${CMAKE_LIBRARY_ARCHITECTURE}" "SHELL:-idirafter /usr/include")
    target_link_options(${name} PRIVATE -specs=${musl_specs})
  endif()
endfunction()

cloche_bare_program(cloche-init init base wire files)
cloche_bare_program(cloche-guest guest base wire loop mux)
