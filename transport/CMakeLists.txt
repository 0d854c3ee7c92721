find_package(Boost 1.74 REQUIRED)
# Only its headers. The libraries are loaded when RDMA is first asked for.
find_path(RDMA_CORE_INCLUDE_DIR rdma/rdma_cma.h REQUIRED)

shardwire_sources(sources *.cpp)
shardwire_layer(transport ${sources})
target_link_libraries(shardwire_transport
  PUBLIC shardwire::storage
  PRIVATE $<BUILD_INTERFACE:Boost::headers> OpenSSL::SSL Threads::Threads ${CMAKE_DL_LIBS})
target_include_directories(shardwire_transport SYSTEM PRIVATE ${RDMA_CORE_INCLUDE_DIR})
