# Installs what find_package(shardwire) needs.
include(CMakePackageConfigHelpers)

set(package_dir ${CMAKE_INSTALL_LIBDIR}/cmake/shardwire)
write_basic_package_version_file(shardwire-config-version.cmake COMPATIBILITY AnyNewerVersion)
install(EXPORT shardwire NAMESPACE shardwire:: FILE shardwire-targets.cmake
        DESTINATION ${package_dir})
install(FILES cmake/shardwire-config.cmake cmake/Dependencies.cmake cmake/FindCAF.cmake
              ${PROJECT_BINARY_DIR}/shardwire-config-version.cmake
        DESTINATION ${package_dir})
