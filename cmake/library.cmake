# libcloche, shared and static. Both are made of one object in which only the public names are
# global, so that none of the others can clash with a name of the program that links it.
set(parts library transfer ops code computer manager provider_native provider_mock provider_direct
  provider store image journal filer files rpc model wire base)
list(TRANSFORM parts REPLACE "(.+)" "$<TARGET_FILE:\\1>" OUTPUT_VARIABLE archives)
add_custom_command(OUTPUT libcloche.o
  COMMAND ${CMAKE_LINKER} -r --whole-archive ${archives} -o libcloche.o
  COMMAND ${CMAKE_OBJCOPY} --localize-hidden libcloche.o
  DEPENDS ${parts})
add_custom_target(library-object DEPENDS libcloche.o)

set(exports ${PROJECT_SOURCE_DIR}/src/library/exports.map)
foreach(kind shared static)
  string(TOUPPER ${kind} type)
  add_library(cloche_${kind} ${type} ${PROJECT_BINARY_DIR}/libcloche.o)
  add_dependencies(cloche_${kind} library-object)
  target_include_directories(cloche_${kind} INTERFACE $<INSTALL_INTERFACE:include>)
  target_link_libraries(cloche_${kind} PRIVATE ${SQLITE_LIBRARIES} ${JANSSON_LIBRARIES}
    ${MD_LIBRARIES} ${ZLIB_LIBRARIES})
  set_target_properties(cloche_${kind} PROPERTIES OUTPUT_NAME cloche LINKER_LANGUAGE C
    LIBRARY_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/lib
    ARCHIVE_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/lib)
endforeach()
set_target_properties(cloche_shared PROPERTIES EXPORT_NAME cloche VERSION ${PROJECT_VERSION}
  SOVERSION 0 LINK_DEPENDS ${exports})
set_target_properties(cloche_static PROPERTIES EXPORT_NAME static)
target_link_options(cloche_shared PRIVATE LINKER:--version-script=${exports})
