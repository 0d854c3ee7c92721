find_package(GTest REQUIRED)
include(GoogleTest)

# The libraries are what needs optimising. Tests would only build slower.
add_compile_options(-O0)

function(shardwire_test name)
  add_executable(${name} ${ARGN})
  target_include_directories(${name} PRIVATE ${PROJECT_SOURCE_DIR})
  target_link_libraries(${name} PRIVATE shardwire::shardwire GTest::gmock_main fmt::fmt hwy::hwy)
  gtest_discover_tests(${name} DISCOVERY_MODE PRE_TEST NO_PRETTY_VALUES PROPERTIES TIMEOUT 60)
endfunction()

shardwire_test(library_tests
  proto/status_test.cpp
  storage/definition_test.cpp storage/kernels_test.cpp storage/key_index_test.cpp
  storage/row_table_test.cpp storage/view_test.cpp
  transport/address_test.cpp transport/delivery_test.cpp transport/frame_test.cpp
  transport/loop_test.cpp
  actors/barrier_test.cpp actors/job.cpp actors/lending_test.cpp actors/membership_test.cpp
  actors/property_test.cpp actors/rpc_test.cpp actors/settings_test.cpp actors/table_test.cpp)

if(SHARDWIRE_APPS)
  add_executable(probe jobs/probe.cpp)
  target_link_libraries(probe PRIVATE shardwire::shardwire)

  find_package(nlohmann_json REQUIRED)
  shardwire_test(job_tests
    jobs/bench_test.cpp jobs/by_hand_test.cpp jobs/launcher_test.cpp jobs/process.cpp
    jobs/word2vec_test.cpp)
  target_link_libraries(job_tests PRIVATE nlohmann_json::nlohmann_json)
  add_dependencies(job_tests probe shardwire_command word2vec)

  add_test(NAME Package.AnotherProjectFindsAndRunsIt
           COMMAND ${CMAKE_CURRENT_SOURCE_DIR}/package/check.sh ${PROJECT_BINARY_DIR})
endif()
