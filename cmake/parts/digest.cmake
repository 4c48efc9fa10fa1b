# SHA-256, for the digest that a certificate gives of its results.
pkg_check_modules(LIBMD REQUIRED IMPORTED_TARGET libmd)
target_link_libraries(assay_core PUBLIC PkgConfig::LIBMD)
