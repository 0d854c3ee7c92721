# A standalone example project that you can copy. It builds against the installed package.
cmake_minimum_required(VERSION 3.25)
project(vector_store LANGUAGES CXX)

if(NOT TARGET shardwire::shardwire)
  find_package(shardwire REQUIRED)
endif()
find_package(GTest REQUIRED)

protobuf_generate_cpp(sources headers store.proto)
set_source_files_properties(${sources} PROPERTIES SKIP_UNITY_BUILD_INCLUSION ON)
add_library(store_messages ${sources})
target_include_directories(store_messages SYSTEM PUBLIC ${CMAKE_CURRENT_BINARY_DIR})
target_link_libraries(store_messages PUBLIC protobuf::libprotobuf)

add_executable(store_worker worker.cpp)
add_executable(store_server server.cpp)
add_executable(store_test store_test.cpp)
target_link_libraries(store_worker store_messages shardwire::shardwire)
target_link_libraries(store_server store_messages shardwire::shardwire)
target_link_libraries(store_test store_messages shardwire::testing GTest::gtest_main)
