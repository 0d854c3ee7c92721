/// The API for writing a broker. It is opt-in because it depends on the versions of Protobuf and
/// Asio. To test a broker, see shardwire/testing/conformance.hpp.
#pragma once

#include <shardwire/broker/asio_loop.hpp>
#include <shardwire/broker/link.hpp>
#include <shardwire/resource.hpp>
