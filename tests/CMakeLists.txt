find_package(GTest REQUIRED)
include(GoogleTest)

# The libraries are what needs optimising. Tests would only build slower.
add_compile_options(-O0)

add_library(process OBJECT jobs/process.cpp)
target_include_directories(process PRIVATE ${PROJECT_SOURCE_DIR})

# Tests with a COST, which is about their seconds, start first, so that no core is left idle at the end.

# These need an RDMA device, and run together in a guest that has one.
set(rdma_tests "Rdma.*:*RdmaAcrossProcesses*:*OverRdma*:*/rdma*")

function(shardwire_test name)
  add_executable(${name} ${ARGN})
  target_include_directories(${name} PRIVATE ${PROJECT_SOURCE_DIR})
  target_link_libraries(${name} PRIVATE process shardwire::testing GTest::gmock_main fmt::fmt hwy::hwy)
  gtest_discover_tests(${name} DISCOVERY_MODE PRE_TEST NO_PRETTY_VALUES TEST_FILTER "-${rdma_tests}"
                       PROPERTIES TIMEOUT 300)
endfunction()

shardwire_sources(sources proto/*_test.cpp storage/*_test.cpp transport/*_test.cpp actors/*_test.cpp)
shardwire_test(library_tests ${sources} actors/job.cpp)
target_link_libraries(library_tests PRIVATE spdlog::spdlog CAF::core)
target_compile_definitions(library_tests PRIVATE FIXTURES="${CMAKE_CURRENT_SOURCE_DIR}/fixtures")
add_executable(server actors/server.cpp)
target_link_libraries(server PRIVATE shardwire::shardwire)
add_dependencies(library_tests server)

# The build shows that the file compiles with the right message, so only the wrong one can fail it.
add_library(right_message OBJECT actors/actor/wrong_message.cpp)
target_include_directories(right_message PRIVATE ${PROJECT_SOURCE_DIR})
target_link_libraries(right_message PRIVATE shardwire::testing fmt::fmt CAF::core)
foreach(macro IN ITEMS WRONG_MESSAGE WRONG_HOT_MESSAGE)
  add_test(NAME Handles.A_${macro}_DoesNotCompile COMMAND_EXPAND_LISTS
           COMMAND ${CMAKE_CXX_COMPILER} -std=c++20 -fsyntax-only -D${macro}
                   "-I$<JOIN:$<TARGET_PROPERTY:right_message,INCLUDE_DIRECTORIES>,;-I>"
                   ${CMAKE_CURRENT_SOURCE_DIR}/actors/actor/wrong_message.cpp)
  set_tests_properties(Handles.A_${macro}_DoesNotCompile PROPERTIES
                       PASS_REGULAR_EXPRESSION "error: static assertion failed[^\n]*does not accept this message")
endforeach()

# Programs that run long are optimised.
add_executable(simulate simulation/simulate.cpp simulation/history.cpp simulation/outages.cpp
                        simulation/mirrors.cpp simulation/resizes.cpp simulation/restarts.cpp
                        simulation/server_faults.cpp)
target_compile_options(simulate PRIVATE -O1)
target_link_libraries(simulate PRIVATE shardwire::testing fmt::fmt)
if(CMAKE_BUILD_TYPE STREQUAL Debug) # The sanitizers' builds are slow.
  add_test(NAME Simulation.GuaranteesHoldFor50Seeds COMMAND simulate 1 50)
  set_tests_properties(Simulation.GuaranteesHoldFor50Seeds PROPERTIES COST 20)
  add_test(NAME Simulation.ReplicasHoldFor60Seeds COMMAND simulate 1 60 replicas)
  add_test(NAME Simulation.RestartsHoldFor40Seeds COMMAND simulate 1 40 restarts)
  add_test(NAME Simulation.MirrorsHoldFor20Seeds COMMAND simulate 1 20 mirrors)
else()
  add_test(NAME Simulation.GuaranteesHoldFor500Seeds COMMAND simulate 1 500)
  add_test(NAME Simulation.ReplicasHoldFor1000Seeds COMMAND simulate 1 1000 replicas)
  add_test(NAME Simulation.RestartsHoldFor300Seeds COMMAND simulate 1 300 restarts)
  add_test(NAME Simulation.MirrorsHoldFor300Seeds COMMAND simulate 1 300 mirrors)
endif()
add_test(NAME Simulation.AWorkerDialsAShardBeforeItsWelcome COMMAND simulate 25388 25388 restarts)

function(shardwire_fuzzer name source)
  if(SHARDWIRE_FUZZER)
    add_executable(${name} ${source})
    target_link_options(${name} PRIVATE -fsanitize=fuzzer)
  else()
    add_library(${name} OBJECT ${source}) # Only so that it is compiled and linted.
  endif()
  target_include_directories(${name} PRIVATE ${PROJECT_SOURCE_DIR})
  target_link_libraries(${name} PRIVATE shardwire::testing fmt::fmt)
endfunction()
if(SHARDWIRE_FUZZER OR SHARDWIRE_APPS)
  shardwire_fuzzer(fuzz_frames simulation/fuzz.cpp)
  shardwire_fuzzer(fuzz_checkpoints storage/checkpoint/fuzz.cpp)
endif()

if(SHARDWIRE_APPS)
  add_executable(scale simulation/scale.cpp)
  target_compile_options(scale PRIVATE -O1)
  target_link_libraries(scale PRIVATE shardwire::testing fmt::fmt)
  add_test(NAME Simulation.AThousandWorkersTrainOnAHundredShards COMMAND scale 1000 100)
  set_tests_properties(Simulation.AThousandWorkersTrainOnAHundredShards PROPERTIES COST 60
                       ENVIRONMENT GLIBC_TUNABLES=glibc.malloc.hugetlb=1) # Fewer TLB misses.
  add_test(NAME Simulation.AHundredWorkersOutliveAFailover COMMAND scale 100 20 2)
  add_test(NAME Endurance.ATableInFilesTrainsRight
           COMMAND shardwire_command run --data-dir ${CMAKE_CURRENT_BINARY_DIR}/data
                   -- $<TARGET_FILE:probe> outgrow 256)
  add_test(NAME Hosts.AJobOutlivesAPartition
           COMMAND ${CMAKE_CURRENT_SOURCE_DIR}/jobs/hosts.sh ${CMAKE_RUNTIME_OUTPUT_DIRECTORY})
  add_test(NAME Endurance.MemoryIsFlatOverTwoMillionCalls
           COMMAND shardwire_command run -- $<TARGET_FILE:endurance> calls)
  set_tests_properties(Endurance.MemoryIsFlatOverTwoMillionCalls PROPERTIES PROCESSORS 2 COST 20)
  add_test(NAME Endurance.HeartbeatsGoOnWhileACallMovesOver4GiB
           COMMAND shardwire_command run --dead-after 2 -- $<TARGET_FILE:endurance> huge)
  add_test(NAME Endurance.NeitherAFastWorkerNorASlowShardGrows
           COMMAND shardwire_command run --dead-after 2 --in-flight-bytes 8000000
                   -- $<TARGET_FILE:endurance> flood)
  add_test(NAME Endurance.AnAllReduceOf1GiBNeedsUnder64MiBMore
           COMMAND shardwire_command run --servers 0 --workers 2 -- $<TARGET_FILE:endurance> reduce)
  add_test(NAME Endurance.SoDoesOneOverTcp
           COMMAND shardwire_command run --servers 0 --workers 3 --transport tcp
                   -- $<TARGET_FILE:endurance> reduce)
  add_test(NAME Endurance.AThousandJobsInOneProcessLeaveNothingBehind COMMAND endurance restarts)
  set_tests_properties(Endurance.AThousandJobsInOneProcessLeaveNothingBehind PROPERTIES TIMEOUT 300)
  add_executable(endurance jobs/endurance.cpp)
  target_compile_options(endurance PRIVATE -O1)
  target_link_libraries(endurance PRIVATE shardwire::shardwire)
  add_executable(probe jobs/probe.cpp jobs/training.cpp)
  target_compile_options(probe PRIVATE -O1)
  target_link_libraries(probe PRIVATE shardwire::shardwire)

  find_package(nlohmann_json REQUIRED)
  shardwire_sources(sources jobs/*_test.cpp soak/*_test.cpp)
  shardwire_test(job_tests ${sources})
  target_link_libraries(job_tests PRIVATE PkgConfig::httplib nlohmann_json::nlohmann_json)
  include(Snippets)
  shardwire_extract_snippets(${PROJECT_BINARY_DIR}/snippets)
  target_include_directories(job_tests SYSTEM PRIVATE ${PROJECT_BINARY_DIR}/snippets)
  add_dependencies(job_tests probe shardwire_command soak_node word2vec)

  add_test(NAME SoftRoce.TestsThatNeedAnRdmaDevice
           COMMAND ${CMAKE_CURRENT_SOURCE_DIR}/guest/run-in-rxe.sh
                   sh -c [[for tests; do "$tests" "$0" || failed=1; done; exit ${failed:-0}]]
                   --gtest_filter=${rdma_tests} $<TARGET_FILE:library_tests> $<TARGET_FILE:job_tests>)
  set_tests_properties(SoftRoce.TestsThatNeedAnRdmaDevice PROPERTIES PROCESSORS 2 COST 150
                       ENVIRONMENT RXE_TIMEOUT=1200 FAIL_REGULAR_EXPRESSION "Running 0 tests")

  add_test(NAME Guest.ServersThatAreTooSmallRefuseSaveAndExit
           COMMAND ${CMAKE_CURRENT_SOURCE_DIR}/guest/run-in-rxe.sh
                   ${CMAKE_CURRENT_SOURCE_DIR}/guest/too-small.sh ${CMAKE_RUNTIME_OUTPUT_DIRECTORY})
  set_tests_properties(Guest.ServersThatAreTooSmallRefuseSaveAndExit PROPERTIES COST 40
                       ENVIRONMENT "RXE_MEM=384;RXE_DISK=512;RXE_SMP=1;RXE_TIMEOUT=600")

  add_executable(soak_node soak/node.cpp)
  target_compile_options(soak_node PRIVATE -O1)
  target_include_directories(soak_node PRIVATE ${PROJECT_SOURCE_DIR})
  target_link_libraries(soak_node PRIVATE shardwire::shardwire fmt::fmt)

  add_executable(every_float storage/kernels/every_float.cpp)
  target_compile_options(every_float PRIVATE -O3)
  target_include_directories(every_float PRIVATE ${PROJECT_SOURCE_DIR})
  target_link_libraries(every_float PRIVATE shardwire::storage fmt::fmt hwy::hwy)
  add_test(NAME Elements.EveryFloatNarrowsToTheNearestOnEveryInstructionSet COMMAND every_float)
  set_tests_properties(Elements.EveryFloatNarrowsToTheNearestOnEveryInstructionSet PROPERTIES COST 50)

  set(MPI_CXX_SKIP_MPICXX ON)
  find_package(MPI REQUIRED)
  add_executable(against_mpi jobs/against_mpi.cpp)
  target_compile_options(against_mpi PRIVATE -O1)
  target_include_directories(against_mpi PRIVATE ${PROJECT_SOURCE_DIR})
  target_link_libraries(against_mpi PRIVATE shardwire::shardwire fmt::fmt MPI::MPI_CXX)
  foreach(job IN ITEMS 1:shm 2:shm 2:tcp 3:tcp 4:shm 7:shm)
    string(REPLACE ":" ";" job ${job})
    list(POP_FRONT job ranks transport)
    set(name OpenMpi.GivesTheSameOn${ranks}RanksOver_${transport})
    add_test(NAME ${name}
             COMMAND mpirun --allow-run-as-root --oversubscribe --bind-to none -np ${ranks}
                     --mca pml ob1 --mca btl self,vader --mca oob_tcp_if_include lo
                     --mca mpi_yield_when_idle 1 -x SHARDWIRE_TRANSPORT=${transport}
                     $<TARGET_FILE:against_mpi>)
    set_tests_properties(${name} PROPERTIES TIMEOUT 300)
  endforeach()

  # The package's test builds these. They are here too so that they are linted.
  add_library(users_project OBJECT EXCLUDE_FROM_ALL package/trainer_test.cpp)
  target_link_libraries(users_project PRIVATE shardwire::testing GTest::gtest)
  add_subdirectory(${PROJECT_SOURCE_DIR}/apps/vector_store vector_store EXCLUDE_FROM_ALL)
  add_subdirectory(${PROJECT_SOURCE_DIR}/apps/caf_host caf_host EXCLUDE_FROM_ALL)
  add_test(NAME Package.AnotherProjectFindsAndRunsIt
           COMMAND ${CMAKE_CURRENT_SOURCE_DIR}/package/check.sh ${PROJECT_BINARY_DIR}
                   ${PROJECT_SOURCE_DIR}/build/python)
  set_tests_properties(Package.AnotherProjectFindsAndRunsIt PROPERTIES COST 50)
  add_test(NAME Package.APrefixOnThePathIsUsedOnlyIfAskedFor
           COMMAND ${CMAKE_CURRENT_SOURCE_DIR}/package/search_order.sh ${CMAKE_CXX_COMPILER}
                   ${Protobuf_PROTOC_EXECUTABLE})
endif()

if(SHARDWIRE_PYTHON)
  cmake_path(GET Python_EXECUTABLE PARENT_PATH python_bin)
  set(paths PATH=path_list_prepend:${python_bin} PATH=path_list_prepend:${CMAKE_RUNTIME_OUTPUT_DIRECTORY}
            PYTHONPATH=set:${PROJECT_BINARY_DIR}/python)
  shardwire_sources(names python/test_*.py)
  list(TRANSFORM names REPLACE "python/test_(.*)\\.py" "\\1")
  foreach(name IN LISTS names)
    add_test(NAME Python.${name}
             COMMAND ${Python_EXECUTABLE} -m pytest ${CMAKE_CURRENT_SOURCE_DIR}/python/test_${name}.py)
    set_tests_properties(Python.${name} PROPERTIES ENVIRONMENT_MODIFICATION "${paths}" TIMEOUT 600
                         COST 30)
  endforeach()
endif()
