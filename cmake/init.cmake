# Init runs in images that may have no C library, so it is static. With musl it is a tenth of the
# size that it has with glibc, and forks sooner.
file(GLOB init_sources CONFIGURE_DEPENDS src/init/*.c src/base/*.c src/wire/*.c src/files/*.c)
list(FILTER init_sources EXCLUDE REGEX "/base/process\\.c$")
add_executable(cloche-init ${init_sources})
target_link_options(cloche-init PRIVATE -static -no-pie)

set(musl_specs /usr/lib/${CMAKE_SYSTEM_PROCESSOR}-linux-musl/musl-gcc.specs)
if(CMAKE_C_COMPILER_ID STREQUAL GNU AND EXISTS ${musl_specs})
  # The kernel's headers are looked for after musl's.
  target_compile_options(cloche-init PRIVATE -specs=${musl_specs}
    "SHELL:-idirafter /usr/include/${CMAKE_LIBRARY_ARCHITECTURE}" "SHELL:-idirafter /usr/include")
  target_link_options(cloche-init PRIVATE -specs=${musl_specs})
endif()
