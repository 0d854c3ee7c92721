# A user's project. check.sh builds a copy of it against the installed package, with the README's
# program as trainer.cpp.
cmake_minimum_required(VERSION 3.25)
project(trainer LANGUAGES CXX)

find_package(shardwire REQUIRED)
add_executable(trainer trainer.cpp)
target_link_libraries(trainer PRIVATE shardwire::shardwire)

find_package(GTest REQUIRED)
add_executable(trainer_test trainer_test.cpp)
target_link_libraries(trainer_test PRIVATE shardwire::testing GTest::gtest_main)
