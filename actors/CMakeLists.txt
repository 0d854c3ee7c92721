shardwire_sources(sources *.cpp)
shardwire_sources(testing_sources testing/*.cpp)
list(REMOVE_ITEM sources ${testing_sources})

shardwire_layer(actors ${sources})
target_link_libraries(shardwire_actors PUBLIC shardwire::transport
                      PRIVATE CAF::core OpenSSL::Crypto spdlog::spdlog)

# Only its headers, and only for one file, which is quicker to compile beside the others.
find_package(nlohmann_json REQUIRED)
target_link_libraries(shardwire_actors PRIVATE $<BUILD_INTERFACE:nlohmann_json::nlohmann_json>)
set_source_files_properties(monitor/timeline.cpp PROPERTIES SKIP_UNITY_BUILD_INCLUSION ON)

# CAF's queue casts its own end marker to an element, which it never uses as one.
set_source_files_properties(actor/actor_system.cpp PROPERTIES COMPILE_OPTIONS -fno-sanitize=vptr)

# The top layer is what programs link.
add_library(shardwire::shardwire ALIAS shardwire_actors)
set_target_properties(shardwire_actors PROPERTIES EXPORT_NAME shardwire)

# Its headers, and those of shardwire/broker.hpp, show Protobuf's types.
shardwire_layer(testing ${testing_sources})
target_link_libraries(shardwire_testing PUBLIC shardwire_actors protobuf::libprotobuf PRIVATE CAF::core)
