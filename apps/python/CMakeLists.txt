set(CMAKE_FIND_USE_SYSTEM_ENVIRONMENT_PATH ON) # Build for the Python on the PATH.
find_package(Python 3.10 REQUIRED COMPONENTS Interpreter Development.Module)
execute_process(COMMAND ${Python_EXECUTABLE} -m nanobind --cmake_dir OUTPUT_VARIABLE nanobind_ROOT
                OUTPUT_STRIP_TRAILING_WHITESPACE COMMAND_ERROR_IS_FATAL ANY)
find_package(nanobind CONFIG REQUIRED)

shardwire_sources(sources core/*.cpp)
nanobind_add_module(_core NB_SUPPRESS_WARNINGS ${sources})
# nanobind is third-party code, so turn off warnings and linting for it.
target_compile_options(nanobind-static PRIVATE -w)
set_target_properties(nanobind-static PROPERTIES EXPORT_COMPILE_COMMANDS OFF)
target_compile_definitions(_core PRIVATE SHARDWIRE_VERSION="${PROJECT_VERSION}")
# Export only the entry point, so that our Protobuf symbols cannot clash with PyTorch's.
target_link_options(_core PRIVATE LINKER:--version-script=${CMAKE_CURRENT_SOURCE_DIR}/core/exports.map)

if(SKBUILD)
  install(TARGETS _core DESTINATION shardwire COMPONENT python EXCLUDE_FROM_ALL)
  install(TARGETS shardwire_command DESTINATION ${SKBUILD_SCRIPTS_DIR} COMPONENT python
          EXCLUDE_FROM_ALL)
endif()

# The package can be imported from python/ in the build folder.
set(package ${PROJECT_BINARY_DIR}/python/shardwire)
set_target_properties(_core PROPERTIES LIBRARY_OUTPUT_DIRECTORY ${package})
file(MAKE_DIRECTORY ${package})
file(GLOB sources CONFIGURE_DEPENDS RELATIVE ${CMAKE_CURRENT_SOURCE_DIR}/shardwire shardwire/*)
foreach(source IN LISTS sources)
  file(CREATE_LINK ${CMAKE_CURRENT_SOURCE_DIR}/shardwire/${source} ${package}/${source} SYMBOLIC)
endforeach()
