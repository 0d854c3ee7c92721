find_path(XXHASH_INCLUDE_DIR xxhash.h REQUIRED)
find_path(RAPIDXML_INCLUDE_DIR rapidxml/rapidxml.hpp REQUIRED)
# Only its headers. The library is loaded when an s3:// URL is first used.
find_path(CURL_INCLUDE_DIR curl/curl.h REQUIRED)

shardwire_sources(sources *.cpp)
list(FILTER sources EXCLUDE REGEX "_kernels\\.cpp$")
shardwire_layer(storage ${sources})
target_include_directories(shardwire_storage SYSTEM PUBLIC $<BUILD_INTERFACE:${XXHASH_INCLUDE_DIR}>)
target_include_directories(shardwire_storage SYSTEM PRIVATE ${CURL_INCLUDE_DIR} ${RAPIDXML_INCLUDE_DIR})
target_link_libraries(shardwire_storage
  PUBLIC shardwire::proto
  PRIVATE hwy::hwy OpenSSL::Crypto ${CMAKE_DL_LIBS})

# Compiles kernels/NAME.cpp with flags of its own, as a part of the storage library.
function(shardwire_kernels name)
  add_library(${name} OBJECT kernels/${name}.cpp)
  set_target_properties(${name} PROPERTIES UNITY_BUILD OFF)
  target_compile_options(${name} PRIVATE ${ARGN})
  target_include_directories(${name} PRIVATE include ${PROJECT_SOURCE_DIR})
  target_link_libraries(${name} PRIVATE shardwire::proto hwy::hwy)
  target_sources(shardwire_storage PRIVATE $<TARGET_OBJECTS:${name}>)
endfunction()

# Rows must get the same bits on every instruction set, so fused multiply-add is off.
foreach(name IN ITEMS bag_kernels init_kernels optimizer_kernels row_kernels serving_kernels)
  shardwire_kernels(${name} -ffp-contract=off -fno-math-errno)
endforeach()
# These flags let the compiler vectorize the loops, and keep it from turning them into memcpy calls.
shardwire_kernels(element_kernels -fno-trapping-math -fno-builtin -fopenmp-simd)
