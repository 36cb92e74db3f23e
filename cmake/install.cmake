install(TARGETS cloche)
install(TARGETS cloche-keeper cloche-init cloche-image cloche-disk cloche-gateway cloche-vm
  cloche-guest cloche-shell cloche-serve cloche-remote cloche-opensandbox cloche-pilot
  cloche-dynamic
  DESTINATION ${CMAKE_INSTALL_LIBEXECDIR}/cloche)

# A profile names one folder, so the installed programs and those built here each have theirs.
set(PROGRAMS_PATH ${PROJECT_BINARY_DIR}/bin)
configure_file(deploy/apparmor/cloche.in share/cloche/apparmor/cloche @ONLY)
set(PROGRAMS_PATH ${CMAKE_INSTALL_FULL_LIBEXECDIR}/cloche)
configure_file(deploy/apparmor/cloche.in installed/cloche @ONLY)
install(FILES ${PROJECT_BINARY_DIR}/installed/cloche
  DESTINATION ${CMAKE_INSTALL_DATADIR}/cloche/apparmor)
configure_file(deploy/systemd/cloche.service.in cloche.service @ONLY)
install(FILES ${PROJECT_BINARY_DIR}/cloche.service DESTINATION lib/systemd/system)
install(FILES deploy/nomad/cloche.nomad.hcl DESTINATION ${CMAKE_INSTALL_DATADIR}/cloche/nomad)
install(FILES deploy/completions/cloche.bash RENAME cloche
  DESTINATION ${CMAKE_INSTALL_DATADIR}/bash-completion/completions)
# Debian keeps the first of these folders for its packages, and zsh looks in the second for the rest.
if(CMAKE_INSTALL_PREFIX STREQUAL /usr)
  install(FILES deploy/completions/_cloche DESTINATION share/zsh/vendor-completions)
else()
  install(FILES deploy/completions/_cloche DESTINATION ${CMAKE_INSTALL_DATADIR}/zsh/site-functions)
endif()
install(FILES deploy/completions/cloche.fish
  DESTINATION ${CMAKE_INSTALL_DATADIR}/fish/vendor_completions.d)

add_executable(manual-writer src/cli/manual_writer.c)
target_link_libraries(manual-writer PRIVATE cli)
set_target_properties(manual-writer PROPERTIES RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR})
set(VERBS @VERBS@)
configure_file(deploy/man/cloche.1.in cloche.1.in @ONLY)
set(pages share/man/man1)
add_custom_command(OUTPUT ${pages}/cloche.1
  COMMAND ${CMAKE_COMMAND} -E rm -rf ${pages}
  COMMAND ${CMAKE_COMMAND} -E make_directory ${pages}
  COMMAND manual-writer cloche.1.in ${pages}
  DEPENDS manual-writer ${PROJECT_BINARY_DIR}/cloche.1.in)
add_custom_target(man-pages ALL DEPENDS ${pages}/cloche.1)
install(DIRECTORY ${PROJECT_BINARY_DIR}/${pages} TYPE MAN)

install(FILES README.md LICENSE DESTINATION ${CMAKE_INSTALL_DOCDIR})
install(DIRECTORY docs/ DESTINATION ${CMAKE_INSTALL_DOCDIR}/docs)

include(CMakePackageConfigHelpers)
set(package ${CMAKE_INSTALL_LIBDIR}/cmake/cloche)
install(DIRECTORY include/cloche TYPE INCLUDE)
install(TARGETS cloche_shared cloche_static EXPORT cloche)
install(EXPORT cloche NAMESPACE cloche:: FILE cloche-config.cmake DESTINATION ${package})
write_basic_package_version_file(cloche-config-version.cmake COMPATIBILITY AnyNewerVersion)
install(FILES ${PROJECT_BINARY_DIR}/cloche-config-version.cmake DESTINATION ${package})

# Relative to its own place, so that the prefix can be chosen at install time.
file(RELATIVE_PATH PREFIX_FROM_PC ${CMAKE_INSTALL_FULL_LIBDIR}/pkgconfig ${CMAKE_INSTALL_PREFIX})
configure_file(cmake/cloche.pc.in cloche.pc @ONLY)
install(FILES ${PROJECT_BINARY_DIR}/cloche.pc DESTINATION ${CMAKE_INSTALL_LIBDIR}/pkgconfig)
