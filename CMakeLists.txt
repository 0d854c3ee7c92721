cmake_minimum_required(VERSION 3.25)
project(shardwire VERSION 0.2.0 LANGUAGES CXX)

option(SHARDWIRE_APPS "Build the shardwire command and the examples" ON)
option(SHARDWIRE_PYTHON "Build the Python package, which needs the apps and nanobind" OFF)
option(SHARDWIRE_TESTS "Build the tests" OFF)
option(SHARDWIRE_FUZZER "Link the fuzz target with libFuzzer, which needs Clang" OFF)
option(SHARDWIRE_PEER_BENCHMARKS "Build the benchmarks that link other products' clients" OFF)

if(NOT CMAKE_BUILD_TYPE)
  set(CMAKE_BUILD_TYPE Release)
endif()
set(CMAKE_CXX_STANDARD 20)
set(CMAKE_CXX_EXTENSIONS OFF)
set(CMAKE_POSITION_INDEPENDENT_CODE ON)
# Each target is compiled as one file, because most of a file's time goes into the headers and
# templates that all of them share. It also inlines more of a call's path.
option(CMAKE_UNITY_BUILD "Compile several files as one" ON)
set(CMAKE_UNITY_BUILD_BATCH_SIZE 0 CACHE STRING "How many, or 0 for all of a target's")
set(CMAKE_RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/bin)
add_compile_options(-Wall -Wextra -Wpedantic -Wshadow -Wconversion -Wno-sign-conversion
                    -fno-semantic-interposition
                    $<$<CXX_COMPILER_ID:GNU>:-Wno-subobject-linkage>) # It takes batched files for headers.

list(APPEND CMAKE_MODULE_PATH ${PROJECT_SOURCE_DIR}/cmake)
include(GNUInstallDirs)
include(SearchOrder)
include(Dependencies)
include(Layer)

add_subdirectory(proto)
add_subdirectory(storage)
add_subdirectory(transport)
add_subdirectory(actors)
if(SHARDWIRE_APPS)
  add_subdirectory(apps)
endif()
if(SHARDWIRE_TESTS)
  enable_testing()
  add_subdirectory(tests)
endif()

include(Package)
