shardwire_layer(actors
  addresses.cpp launch.cpp node.cpp quorum.cpp settings.cpp
  collective/collective_actor.cpp collective/exchange.cpp collective/group.cpp
  collective/neighbours.cpp collective/schedule.cpp collective/signature.cpp
  monitor/call_tally.cpp monitor/census_actor.cpp monitor/event_wire.cpp monitor/lateness.cpp
  monitor/metrics_endpoint.cpp monitor/monitor.cpp monitor/monitor_actor.cpp monitor/prometheus.cpp
  runtime/actor_system.cpp runtime/log.cpp runtime/platform.cpp runtime/runtime.cpp
  runtime/waiting.cpp
  scheduler/admission.cpp scheduler/barrier_actor.cpp scheduler/catalog.cpp scheduler/directory.cpp scheduler/load_task.cpp
  scheduler/recovery.cpp scheduler/roster.cpp scheduler/rounds.cpp scheduler/save_task.cpp
  scheduler/scheduler_actor.cpp scheduler/stepper.cpp scheduler/task.cpp scheduler/task_queue.cpp
  service/carriage.cpp service/client.cpp service/service_actor.cpp service/service_call.cpp
  shard/loader.cpp shard/row_requests.cpp shard/saver.cpp shard/shard_actor.cpp
  worker/bag_call.cpp worker/bag_plan.cpp worker/barrier_call.cpp worker/batch_call.cpp
  worker/batch_plan.cpp worker/batch_rows.cpp worker/call.cpp worker/checkpoints.cpp worker/join.cpp
  worker/joint_call.cpp worker/row_call.cpp worker/rpc.cpp worker/session.cpp
  worker/session_life.cpp worker/slots.cpp
  worker/step.cpp worker/table.cpp worker/worker.cpp worker/worker_actor.cpp worker/worker_hosts.cpp)
target_link_libraries(shardwire_actors PUBLIC shardwire::transport
                      PRIVATE CAF::core OpenSSL::Crypto PkgConfig::httplib spdlog::spdlog)

# CAF's queue casts its own end marker to an element, which it never uses as one.
set_source_files_properties(runtime/actor_system.cpp PROPERTIES COMPILE_OPTIONS -fno-sanitize=vptr)

# The top layer is what programs link.
add_library(shardwire::shardwire ALIAS shardwire_actors)
set_target_properties(shardwire_actors PROPERTIES EXPORT_NAME shardwire)

# Its headers, and those of shardwire/broker.hpp, show Protobuf's types.
shardwire_layer(testing testing/conformance.cpp testing/harness.cpp testing/link_pair.cpp
                        testing/simulated_disk.cpp testing/trace.cpp)
target_link_libraries(shardwire_testing PUBLIC shardwire_actors protobuf::libprotobuf)
