#pragma once

#include <shardwire/survey.pb.h>

namespace shardwire {

/// Renders a metrics snapshot in Prometheus's text format.
std::string to_prometheus_text(const wire::Survey& snapshot);

}  // namespace shardwire
