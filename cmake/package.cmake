# The Debian package, which `make deb` builds.
set(CPACK_GENERATOR DEB)
set(CPACK_PACKAGE_CONTACT "The Cloche maintainers")
set(CPACK_PACKAGE_DESCRIPTION
  "Cloche runs code that nobody has read, in sandboxes that start in milliseconds,
say why a command failed and leave nothing behind. It needs no daemon.
This package has the command line, the server and the C library.")
set(CPACK_PACKAGING_INSTALL_PREFIX ${CMAKE_INSTALL_PREFIX})
set(CPACK_STRIP_FILES ON)
set(CPACK_DEBIAN_FILE_NAME DEB-DEFAULT)
set(CPACK_DEBIAN_PACKAGE_SECTION admin)
set(CPACK_DEBIAN_PACKAGE_SHLIBDEPS ON)
set(CPACK_DEBIAN_PACKAGE_GENERATE_SHLIBS ON)
set(CPACK_DEBIAN_PACKAGE_GENERATE_SHLIBS_POLICY ">=")
# adduser gives each account a subordinate range, which cannot be used without uidmap.
set(CPACK_DEBIAN_PACKAGE_DEPENDS "uidmap, ca-certificates")
# For --disk, for applying a workspace's commits, and for an ordinary user's limits.
set(CPACK_DEBIAN_PACKAGE_RECOMMENDS "e2fsprogs, git, dbus-user-session")
set(CPACK_DEBIAN_PACKAGE_SUGGESTS "qemu-system-x86, chromium, xvfb, fonts-liberation, libpq5")
set(CPACK_DEBIAN_COMPRESSION_TYPE gzip)
set(CPACK_PRE_BUILD_SCRIPTS ${PROJECT_SOURCE_DIR}/cmake/compress_man_pages.cmake)
include(CPack)
