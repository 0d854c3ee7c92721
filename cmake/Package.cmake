# Installs what find_package(shardwire) needs.
include(CMakePackageConfigHelpers)

# Where each of Dependencies.cmake's packages was found.
foreach(variable IN ITEMS CAF_INCLUDE_DIR CAF_LIBRARY OPENSSL_CRYPTO_LIBRARY OPENSSL_INCLUDE_DIR
                          OPENSSL_SSL_LIBRARY
                          Protobuf_INCLUDE_DIR Protobuf_LIBRARY_DEBUG Protobuf_LIBRARY_RELEASE
                          Protobuf_PROTOC_EXECUTABLE fmt_DIR hwy_DIR spdlog_DIR)
  string(APPEND built_with "_shardwire_built_with(${variable} \"${${variable}}\")\n")
endforeach()
pkg_get_variable(httplib_pc_dir cpp-httplib pcfiledir)
configure_file(cmake/shardwire-config.cmake.in shardwire-config.cmake @ONLY)

set(package_dir ${CMAKE_INSTALL_LIBDIR}/cmake/shardwire)
write_basic_package_version_file(shardwire-config-version.cmake COMPATIBILITY AnyNewerVersion)
install(EXPORT shardwire NAMESPACE shardwire:: FILE shardwire-targets.cmake
        DESTINATION ${package_dir})
install(FILES cmake/Dependencies.cmake cmake/FindCAF.cmake
              ${PROJECT_BINARY_DIR}/shardwire-config.cmake
              ${PROJECT_BINARY_DIR}/shardwire-config-version.cmake
        DESTINATION ${package_dir})
