#include <shardwire/keys.hpp>

#include "storage/schema/partitioner.hpp"

namespace shardwire {

Key key_of(std::string_view text) { return XXH3_64bits(text.data(), text.size()); }

}  // namespace shardwire
