#pragma once

#include <shardwire/survey.pb.h>

namespace shardwire {

/// In Prometheus's text format.
std::string as_metrics(const wire::Survey& snapshot);

}  // namespace shardwire
