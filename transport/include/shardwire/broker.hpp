/// What it takes to write a broker. Opt-in: these headers follow the versions of Protobuf and Asio.
/// shardwire/testing/conformance.hpp checks the result.
#pragma once

#include <shardwire/broker/asio_loop.hpp>
#include <shardwire/broker/link.hpp>
#include <shardwire/resource.hpp>
