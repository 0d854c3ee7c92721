#include <shardwire/slots.hpp>

#include "actors/requests/slots_memory.hpp"

namespace shardwire {

Slots::Slots(std::shared_ptr<SlotsMemory> memory)
    : memory_(std::move(memory)), values_(memory_->values()), dim_(memory_->dim()) {}

const std::atomic<std::int32_t>& Slots::status_word() const { return memory_->word(); }

}  // namespace shardwire
