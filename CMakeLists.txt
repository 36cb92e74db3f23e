cmake_minimum_required(VERSION 3.22)
project(cloche VERSION 0.1.0 DESCRIPTION "Sandboxes for AI agents" LANGUAGES C)

option(CLOCHE_TESTS "Build the unit tests" OFF)
set(CLOCHE_SANITIZE OFF CACHE STRING "Build with sanitizers: address, with undefined, or thread")
option(CLOCHE_FUZZ "Build the libFuzzer targets (needs clang)" OFF)
option(CLOCHE_WERROR "Treat warnings as errors" OFF)
option(CLOCHE_STATIC "Link cloche and the keeper statically, so that they start sooner" ON)

include(GNUInstallDirs)
include(cmake/flags.cmake)
include(cmake/dependencies.cmake)

set(CMAKE_RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/bin)
include_directories(include src)

# One library for each folder under src, which links only what that folder may use.
function(cloche_folder name)
  cmake_parse_arguments(FOLDER "" "" "USES;EXCEPT" ${ARGN})
  file(GLOB sources CONFIGURE_DEPENDS ${PROJECT_SOURCE_DIR}/src/${name}/*.c)
  foreach(file IN LISTS FOLDER_EXCEPT)
    list(REMOVE_ITEM sources ${PROJECT_SOURCE_DIR}/src/${name}/${file})
  endforeach()
  string(REPLACE "/" "_" target ${name})
  add_library(${target} STATIC ${sources})
  target_link_libraries(${target} PUBLIC ${FOLDER_USES})
endfunction()

cloche_folder(base)
cloche_folder(wire USES base)
cloche_folder(model USES base cloche_jansson)
cloche_folder(rpc USES model wire)
cloche_folder(files USES wire)
cloche_folder(journal USES rpc)
cloche_folder(image USES model)
cloche_folder(store USES model cloche_sqlite cloche_libpq)
cloche_folder(layers USES image files)
cloche_folder(isolation USES layers EXCEPT filter_compiler.c)
cloche_folder(loop USES base)
cloche_folder(gateway USES isolation rpc loop cloche_llhttp cloche_tls EXCEPT main.c)
cloche_folder(keeper USES isolation journal loop EXCEPT main.c)
cloche_folder(filer USES files model)
cloche_folder(shell USES filer rpc EXCEPT main.c)
cloche_folder(outgoing USES base cloche_curl)
cloche_folder(opensandbox USES model outgoing EXCEPT main.c)
cloche_folder(mux USES wire loop)
cloche_folder(share USES wire image)
cloche_folder(vm USES mux share EXCEPT main.c)
cloche_folder(pilot USES rpc loop cloche_static_zlib EXCEPT main.c)
cloche_folder(job USES isolation rpc)
cloche_folder(disk USES job EXCEPT main.c)
cloche_folder(oci USES job cloche_archive)
cloche_folder(kernel USES job cloche_archive)
cloche_folder(registry USES oci kernel outgoing EXCEPT main.c)
cloche_folder(provider USES journal)
cloche_folder(provider/native USES provider)
cloche_folder(provider/direct USES provider)
cloche_folder(provider/mock USES provider_direct filer)
cloche_folder(manager USES provider_native provider_mock image store cloche_md)
cloche_folder(code USES manager)
cloche_folder(computer USES manager cloche_static_zlib)
cloche_folder(ops USES code computer)
cloche_folder(transfer USES ops files)
cloche_folder(library USES transfer)
cloche_folder(remote USES ops files outgoing cloche_archive EXCEPT main.c)
cloche_folder(mcp USES ops)
cloche_folder(agent USES ops outgoing cloche_yaml)
cloche_folder(server/http USES model cloche_md cloche_http)
cloche_folder(server/door USES server_http ops)
cloche_folder(server/rest USES server_door)
cloche_folder(server/proxy USES server_door cloche_llhttp cloche_tls)
cloche_folder(server/fleet USES server_proxy)
cloche_folder(server/mcp USES server_rest mcp)
cloche_folder(server/dialect USES server_proxy cloche_zlib)
cloche_folder(server/opensandbox USES server_dialect)
cloche_folder(server/e2b USES server_dialect)
cloche_folder(server/web USES server_door)
cloche_folder(server USES server_fleet server_mcp server_e2b server_opensandbox server_web agent EXCEPT main.c)
cloche_folder(cli USES transfer mcp EXCEPT main.c no_dlopen.c manual_writer.c)

set_source_files_properties(src/provider/native/programs.c PROPERTIES
  COMPILE_DEFINITIONS CLOCHE_LIBEXEC="${CMAKE_INSTALL_FULL_LIBEXECDIR}/cloche")

set_source_files_properties(src/cli/main.c src/library/client.c src/registry/http.c
  src/server/rest/openapi.c src/server/announce.c src/server/front.c src/mcp/protocol.c src/remote/trip.c
  src/pilot/browser.c src/agent/exchange.c src/cli/manual_writer.c src/server/fleet/life.c
  PROPERTIES
  COMPILE_DEFINITIONS CLOCHE_VERSION="${PROJECT_VERSION}")

add_executable(filter-compiler src/isolation/filter_compiler.c)
target_link_libraries(filter-compiler PRIVATE PkgConfig::SECCOMP)
set_target_properties(filter-compiler PROPERTIES RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR})
add_custom_command(OUTPUT filters.c COMMAND filter-compiler filters.c DEPENDS filter-compiler)
target_sources(isolation PRIVATE ${PROJECT_BINARY_DIR}/filters.c)

add_executable(cloche src/cli/main.c)
target_link_libraries(cloche PRIVATE cli)

# What a static cloche becomes when it has to load libpq.
add_executable(cloche-dynamic src/cli/main.c)
target_link_libraries(cloche-dynamic PRIVATE cli)

add_executable(cloche-keeper src/keeper/main.c)
target_link_libraries(cloche-keeper PRIVATE keeper)

add_executable(cloche-disk src/disk/main.c)
target_link_libraries(cloche-disk PRIVATE disk)

add_executable(cloche-gateway src/gateway/main.c)
target_link_libraries(cloche-gateway PRIVATE gateway)

# Gives target a C string called name, with the text of file.
function(cloche_embed target name file)
  add_custom_command(OUTPUT ${name}.c
    COMMAND ${CMAKE_COMMAND} -DINPUT=${PROJECT_SOURCE_DIR}/${file} -DNAME=${name}
      -DOUTPUT=${name}.c -P ${PROJECT_SOURCE_DIR}/cmake/embed.cmake
    DEPENDS ${file} cmake/embed.cmake)
  target_sources(${target} PRIVATE ${PROJECT_BINARY_DIR}/${name}.c)
endfunction()

cloche_embed(store postgres_format_1 src/store/format_1.sql)
cloche_embed(store postgres_format_2 src/store/format_2.sql)
cloche_embed(cli bash_completion deploy/completions/cloche.bash)
cloche_embed(cli zsh_completion deploy/completions/_cloche)
cloche_embed(cli fish_completion deploy/completions/cloche.fish)
cloche_embed(shell remote_script src/shell/remote.sh)
foreach(part kernel display figures charts)
  cloche_embed(code python_${part} src/code/drivers/cloche_${part}.py)
endforeach()
cloche_embed(code node_kernel src/code/drivers/kernel.js)
cloche_embed(code bash_kernel src/code/drivers/kernel.sh)
cloche_embed(server_rest openapi_base src/server/rest/openapi.json)
cloche_embed(agent agent_instructions src/agent/instructions.txt)
cloche_embed(agent drafting_instructions src/agent/drafting.txt)

add_executable(cloche-shell src/shell/main.c)
target_link_libraries(cloche-shell PRIVATE shell)

cloche_embed(opensandbox link_script src/opensandbox/link.sh)
add_executable(cloche-opensandbox src/opensandbox/main.c)
target_link_libraries(cloche-opensandbox PRIVATE opensandbox)

add_executable(cloche-serve src/server/main.c)
target_link_libraries(cloche-serve PRIVATE server)

add_executable(cloche-remote src/remote/main.c)
target_link_libraries(cloche-remote PRIVATE remote)

add_executable(cloche-vm src/vm/main.c)
target_link_libraries(cloche-vm PRIVATE vm)

add_executable(cloche-pilot src/pilot/main.c)
target_link_libraries(cloche-pilot PRIVATE pilot)
cloche_embed(pilot pilot_policies src/pilot/policies.json)
cloche_embed(pilot pilot_page_script src/pilot/page.js)
cloche_embed(pilot pilot_ceremony_script src/pilot/ceremony.js)
cloche_embed(pilot pilot_webauthn_script src/pilot/webauthn.js)

add_executable(cloche-image src/registry/main.c)
target_link_libraries(cloche-image PRIVATE registry)

if(CLOCHE_STATIC AND JANSSON_ARCHIVE AND SQLITE_ARCHIVE AND MD_ARCHIVE AND ZLIB_ARCHIVE
    AND NOT CLOCHE_SANITIZE)
  # SQLite would bring in dlopen() for extensions, which are never enabled.
  target_link_options(cloche PRIVATE -static-pie LINKER:--wrap=dlopen)
  target_sources(cloche PRIVATE src/cli/no_dlopen.c)
  target_compile_definitions(cloche PRIVATE CLOCHE_IS_STATIC)
  target_link_options(cloche-keeper PRIVATE -static-pie)
  target_link_options(cloche-disk PRIVATE -static-pie)
endif()

if(CLOCHE_SANITIZE)
  set_source_files_properties(src/base/clone.c src/isolation/filter_compiler.c PROPERTIES
    COMPILE_DEFINITIONS SANITIZED)
  add_library(sanitizer-reports OBJECT tests/sanitizer_reports.c)
  target_compile_definitions(sanitizer-reports PRIVATE REPORTS="${PROJECT_BINARY_DIR}/reports")
  foreach(name "" -serve -keeper -gateway -image -disk -remote -shell -opensandbox)
    target_link_libraries(cloche${name} PRIVATE sanitizer-reports)
  endforeach()
else()
  # They run inside a sandbox, whose libraries are the image's.
  target_link_options(cloche-vm PRIVATE -static-pie)
  if(CLOCHE_STATIC AND JANSSON_ARCHIVE AND ZLIB_ARCHIVE)
    target_link_options(cloche-pilot PRIVATE -static-pie)
  endif()
endif()

include(cmake/init.cmake)
include(cmake/web.cmake)
include(cmake/library.cmake)
include(cmake/install.cmake)
include(cmake/package.cmake)

if(CLOCHE_TESTS OR CLOCHE_FUZZ)
  enable_testing()
  add_subdirectory(tests)
endif()
