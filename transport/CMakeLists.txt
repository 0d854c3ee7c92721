find_package(Boost 1.74 REQUIRED)

shardwire_layer(transport
  address.cpp asio_loop.cpp frame_reader.cpp frame_writer.cpp loop.cpp switchboard.cpp
  delivery/connection.cpp delivery/endpoint.cpp delivery/handshake.cpp delivery/lifeline.cpp
  delivery/peer.cpp
  local/local_broker.cpp
  sim/network.cpp sim/sim_link.cpp sim/simulation.cpp
  tcp/tcp_broker.cpp tcp/tcp_link.cpp)
target_link_libraries(shardwire_transport
  PUBLIC shardwire::storage
  PRIVATE $<BUILD_INTERFACE:Boost::headers> OpenSSL::Crypto Threads::Threads)
