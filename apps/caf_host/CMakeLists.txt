# A standalone example project that you can copy. It builds against the installed package.
cmake_minimum_required(VERSION 3.25)
project(caf_host LANGUAGES CXX)

if(NOT TARGET shardwire::shardwire)
  find_package(shardwire REQUIRED)
endif()

add_executable(caf_host main.cpp)
target_link_libraries(caf_host shardwire::shardwire CAF::core spdlog::spdlog)
