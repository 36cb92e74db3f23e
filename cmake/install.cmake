install(TARGETS cloche)
install(TARGETS cloche-keeper cloche-init DESTINATION ${CMAKE_INSTALL_LIBEXECDIR}/cloche)

# A profile names one keeper, so the installed one and the one in this build folder each have theirs.
set(KEEPER_PATH ${PROJECT_BINARY_DIR}/bin/cloche-keeper)
configure_file(deploy/apparmor/cloche.in share/cloche/apparmor/cloche @ONLY)
set(KEEPER_PATH ${CMAKE_INSTALL_FULL_LIBEXECDIR}/cloche/cloche-keeper)
configure_file(deploy/apparmor/cloche.in installed/cloche @ONLY)
install(FILES ${PROJECT_BINARY_DIR}/installed/cloche
  DESTINATION ${CMAKE_INSTALL_DATADIR}/cloche/apparmor)
install(FILES README.md LICENSE DESTINATION ${CMAKE_INSTALL_DOCDIR})
install(DIRECTORY docs/ DESTINATION ${CMAKE_INSTALL_DOCDIR}/docs)
