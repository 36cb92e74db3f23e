set(CMAKE_C_STANDARD 17)
set(CMAKE_C_EXTENSIONS ON)
set(CMAKE_C_VISIBILITY_PRESET hidden)
set(CMAKE_POSITION_INDEPENDENT_CODE ON)
set(CMAKE_EXPORT_COMPILE_COMMANDS ON)
if(NOT CMAKE_BUILD_TYPE)
  set(CMAKE_BUILD_TYPE RelWithDebInfo CACHE STRING "The kind of build" FORCE)
endif()

add_compile_definitions(_GNU_SOURCE)
# Tables leave out the fields that are zero.
add_compile_options(-Wall -Wextra -Wshadow -Wconversion -Wformat=2 -Wvla -Wmissing-prototypes
  -Wno-missing-field-initializers -fstack-protector-strong -fstack-clash-protection
  -ffunction-sections -fdata-sections -ffile-prefix-map=${PROJECT_SOURCE_DIR}=.)
add_link_options(LINKER:-z,relro,-z,now,--gc-sections,--as-needed)
if(CLOCHE_WERROR)
  add_compile_options(-Werror)
endif()

# The programs of init.cmake take neither the sanitizers nor glibc's checks.
set(hosted "$<NOT:$<BOOL:$<TARGET_PROPERTY:BARE>>>")
if(CLOCHE_SANITIZE)
  set(kinds $<IF:$<STREQUAL:${CLOCHE_SANITIZE},thread>,thread,address$<COMMA>undefined>)
  set(sanitizers -fsanitize=${kinds} -fno-sanitize-recover=all -fno-omit-frame-pointer)
  add_compile_options("$<${hosted}:${sanitizers}>")
  add_link_options("$<${hosted}:${sanitizers}>")
elseif(NOT CMAKE_BUILD_TYPE STREQUAL Debug)
  add_compile_options("$<${hosted}:-U_FORTIFY_SOURCE;-D_FORTIFY_SOURCE=2>")
endif()
if(CLOCHE_FUZZ)
  add_compile_options("$<${hosted}:-fsanitize=fuzzer-no-link>")
  add_link_options("$<${hosted}:-fsanitize=fuzzer-no-link>")
endif()
