/// The umbrella header. Start with `shardwire::join` in worker.hpp.
///
/// Names in `shardwire::detail` are internal, and may change in any release.
#pragma once

#include <shardwire/byte_stream.hpp>
#include <shardwire/checkpoint.hpp>
#include <shardwire/interrupt.hpp>
#include <shardwire/keys.hpp>
#include <shardwire/mirror.hpp>
#include <shardwire/node.hpp>
#include <shardwire/rpc.hpp>
#include <shardwire/settings.hpp>
#include <shardwire/slots.hpp>
#include <shardwire/status.hpp>
#include <shardwire/table.hpp>
#include <shardwire/table_definition.hpp>
#include <shardwire/worker.hpp>
