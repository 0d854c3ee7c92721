find_path(XXHASH_INCLUDE_DIR xxhash.h REQUIRED)

shardwire_sources(sources *.cpp)
shardwire_layer(storage ${sources})
target_include_directories(shardwire_storage SYSTEM PUBLIC $<BUILD_INTERFACE:${XXHASH_INCLUDE_DIR}>)
target_link_libraries(shardwire_storage PUBLIC shardwire::proto PRIVATE hwy::hwy)
# A new row must get the same bits on every instruction set, so the compiler may fuse nothing.
set_source_files_properties(kernels.cpp PROPERTIES
  COMPILE_OPTIONS "-ffp-contract=off;-fno-math-errno")
# So that its loops become vector code, and not calls of memcpy.
set_source_files_properties(element_kernels.cpp PROPERTIES
  COMPILE_OPTIONS "-fno-trapping-math;-fno-builtin;-fopenmp-simd")
