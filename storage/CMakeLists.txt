find_path(XXHASH_INCLUDE_DIR xxhash.h REQUIRED)

shardwire_layer(storage
  arena.cpp buddy_allocator.cpp byte_stream.cpp definition.cpp definition_wire.cpp disk.cpp
  element_kernels.cpp files.cpp fold.cpp kernels.cpp key_index.cpp paging.cpp recycler.cpp
  resource.cpp row_store.cpp row_table.cpp segment.cpp segment_pool.cpp shareable_pages.cpp
  staged_updates.cpp
  checkpoint/checkpoint.cpp checkpoint/folder.cpp checkpoint/generation.cpp checkpoint/layer.cpp
  checkpoint/layer_writer.cpp checkpoint/layered_table.cpp checkpoint/share.cpp)
target_include_directories(shardwire_storage SYSTEM PUBLIC $<BUILD_INTERFACE:${XXHASH_INCLUDE_DIR}>)
target_link_libraries(shardwire_storage PUBLIC shardwire::proto PRIVATE hwy::hwy)
# A new row must get the same bits on every instruction set, so the compiler may fuse nothing.
set_source_files_properties(kernels.cpp PROPERTIES
  COMPILE_OPTIONS "-ffp-contract=off;-fno-math-errno")
# So that its loops become vector code, and not calls of memcpy.
set_source_files_properties(element_kernels.cpp PROPERTIES
  COMPILE_OPTIONS "-fno-trapping-math;-fno-builtin;-fopenmp-simd")
