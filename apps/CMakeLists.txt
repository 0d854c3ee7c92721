find_package(CLI11 REQUIRED)
find_package(nlohmann_json REQUIRED)

# Apps include their own headers by relative path, so they see only the libraries' public headers.
link_libraries(shardwire::shardwire fmt::fmt CLI11::CLI11)

# For code that is mostly flag parsing and reports, where -O3 only takes longer to compile.
set(off_the_hot_path $<$<CONFIG:Release>:-O1>)

shardwire_sources(sources bench/*.cpp)
shardwire_sources(suite_sources bench/suite/*.cpp)
list(REMOVE_ITEM sources ${suite_sources})
add_library(shardwire_bench STATIC ${sources})
target_link_libraries(shardwire_bench PRIVATE nlohmann_json::nlohmann_json)

shardwire_sources(sources command/*.cpp)
add_executable(shardwire_command ${sources})
target_link_libraries(shardwire_command PRIVATE shardwire_bench hwy::hwy OpenSSL::Crypto
                      PkgConfig::httplib nlohmann_json::nlohmann_json protobuf::libprotobuf)
target_compile_options(shardwire_command PRIVATE ${off_the_hot_path})
target_compile_definitions(shardwire_command PRIVATE SHARDWIRE_VERSION="${PROJECT_VERSION}")
set_target_properties(shardwire_command PROPERTIES OUTPUT_NAME shardwire)
install(TARGETS shardwire_command)

if(SHARDWIRE_PYTHON)
  add_subdirectory(python)
endif()
if(SKBUILD AND NOT SHARDWIRE_TESTS) # A wheel needs none of the targets below.
  return()
endif()

find_package(ICU REQUIRED COMPONENTS uc)
add_executable(word2vec word2vec/corpus.cpp word2vec/main.cpp word2vec/skip_gram.cpp)
target_link_libraries(word2vec PRIVATE ICU::uc)
# Lets the compiler vectorise dot products.
set_source_files_properties(word2vec/skip_gram.cpp PROPERTIES COMPILE_OPTIONS -fopenmp-simd)

if(SHARDWIRE_PEER_BENCHMARKS)
  set(MPI_CXX_SKIP_MPICXX ON)
  find_package(MPI REQUIRED)
  find_library(GLOO_LIBRARY gloo REQUIRED)
  find_library(HIREDIS_LIBRARY hiredis REQUIRED)
  add_executable(benchmarks ${suite_sources})
  target_link_libraries(benchmarks PRIVATE shardwire_bench MPI::MPI_CXX PkgConfig::httplib
                        protobuf::libprotobuf ${GLOO_LIBRARY} ${HIREDIS_LIBRARY})
  set_source_files_properties(bench/suite/main.cpp PROPERTIES COMPILE_OPTIONS ${off_the_hot_path})
endif()
