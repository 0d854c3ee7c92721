find_package(CLI11 REQUIRED)
find_package(nlohmann_json REQUIRED)

# Apps include their own headers by relative path, and so can see only the libraries' public ones.
link_libraries(shardwire::shardwire fmt::fmt CLI11::CLI11)

add_library(shardwire_bench STATIC
  bench/bare.cpp bench/bare_shm.cpp bench/bench.cpp bench/child.cpp bench/crowd.cpp bench/ours.cpp
  bench/report.cpp bench/workload.cpp)
target_link_libraries(shardwire_bench PRIVATE nlohmann_json::nlohmann_json)

shardwire_sources(sources command/*.cpp)
add_executable(shardwire_command ${sources})
target_link_libraries(shardwire_command PRIVATE shardwire_bench hwy::hwy OpenSSL::Crypto
                      PkgConfig::httplib nlohmann_json::nlohmann_json protobuf::libprotobuf)
target_compile_definitions(shardwire_command PRIVATE SHARDWIRE_VERSION="${PROJECT_VERSION}")
set_target_properties(shardwire_command PROPERTIES OUTPUT_NAME shardwire)
install(TARGETS shardwire_command)

if(SHARDWIRE_PYTHON)
  add_subdirectory(python)
endif()
if(SKBUILD)
  return()
endif()

find_package(ICU REQUIRED COMPONENTS uc)
add_executable(word2vec word2vec/corpus.cpp word2vec/main.cpp word2vec/skip_gram.cpp
                        word2vec/vectors.cpp)
target_link_libraries(word2vec PRIVATE ICU::uc)
# Lets the compiler vectorise dot products.
set_source_files_properties(word2vec/skip_gram.cpp PROPERTIES COMPILE_OPTIONS -fopenmp-simd)

if(SHARDWIRE_PEER_BENCHMARKS)
  find_library(HIREDIS_LIBRARY hiredis REQUIRED)
  add_executable(bench_with_redis bench/redis_main.cpp)
  target_link_libraries(bench_with_redis PRIVATE shardwire_bench ${HIREDIS_LIBRARY})

  set(MPI_CXX_SKIP_MPICXX ON)
  find_package(MPI REQUIRED)
  find_library(GLOO_LIBRARY gloo REQUIRED)
  add_executable(bench_collectives bench/collectives_main.cpp)
  target_link_libraries(bench_collectives PRIVATE shardwire_bench MPI::MPI_CXX ${GLOO_LIBRARY})
  add_executable(bench_extensions bench/extensions_main.cpp)
  target_link_libraries(bench_extensions PRIVATE shardwire_bench PkgConfig::httplib protobuf::libprotobuf)
  add_executable(bench_pull bench/pull_main.cpp)
  target_link_libraries(bench_pull PRIVATE shardwire_bench)
  add_executable(bench_storage bench/storage_main.cpp)
  target_link_libraries(bench_storage PRIVATE shardwire_bench)
  add_executable(bench_wire bench/wire_main.cpp)
  target_link_libraries(bench_wire PRIVATE shardwire_bench)
endif()
