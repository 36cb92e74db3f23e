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

# Init carries this in itself, since it can reach no file of the host's.
cloche_bare_program(sudo-program sudo base)
target_compile_options(sudo-program PRIVATE -ffunction-sections -fdata-sections)
target_link_options(sudo-program PRIVATE -s LINKER:--gc-sections)
set_target_properties(sudo-program PROPERTIES RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR})
add_custom_command(OUTPUT sudo_program.c
  COMMAND ${CMAKE_COMMAND} -DINPUT=$<TARGET_FILE:sudo-program> -DNAME=sudo_program
    -DOUTPUT=sudo_program.c -P ${PROJECT_SOURCE_DIR}/cmake/embed_bytes.cmake
  DEPENDS sudo-program cmake/embed_bytes.cmake)
target_sources(cloche-init PRIVATE ${PROJECT_BINARY_DIR}/sudo_program.c)

cloche_bare_program(cloche-guest guest base wire loop mux)
