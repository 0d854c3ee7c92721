find_package(Boost 1.74 REQUIRED)
# Only its headers. The libraries are loaded when RDMA is first asked for.
find_path(RDMA_CORE_INCLUDE_DIR rdma/rdma_cma.h REQUIRED)

shardwire_layer(transport
  address.cpp asio_loop.cpp frame_reader.cpp frame_writer.cpp loop.cpp switchboard.cpp watch.cpp
  delivery/connection.cpp delivery/endpoint.cpp delivery/handshake.cpp delivery/lifeline.cpp
  delivery/peer.cpp
  local/local_broker.cpp
  rdma/connector.cpp rdma/devices.cpp rdma/domain.cpp rdma/queue_pair.cpp rdma/rdma_broker.cpp
  rdma/rdma_link.cpp rdma/verbs.cpp
  shm/shm_broker.cpp shm/shm_link.cpp shm/side_channel.cpp
  sim/network.cpp sim/sim_link.cpp sim/simulation.cpp
  tcp/tcp_broker.cpp tcp/tcp_link.cpp)
target_link_libraries(shardwire_transport
  PUBLIC shardwire::storage
  PRIVATE $<BUILD_INTERFACE:Boost::headers> OpenSSL::Crypto Threads::Threads ${CMAKE_DL_LIBS})
target_include_directories(shardwire_transport SYSTEM PRIVATE ${RDMA_CORE_INCLUDE_DIR})
