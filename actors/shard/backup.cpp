#include "actors/shard/backup.hpp"

#include "actors/protocol/streams.hpp"
#include "actors/shard/moved_rows.hpp"
#include "storage/memory/memory_reserve.hpp"

namespace shardwire {

void Backup::take(const Request& request) {
  leased_until_ = host_.context.loop.now() + granted_lease_time;
  const std::uint64_t sequence = request.frame.header.record().sequence();
  if (failure_.ok() && (sequence == 0 || sequence > chain_.last())) {
    failure_ = status_of_running([&] {
      if (chain_.last() != 0 && sequence > chain_.last() + 1)
        fail(Code::protocol_error, "a record went missing");
      apply(request.frame);
    });
    if (failure_.ok() && sequence != 0) chain_.forward(request.frame);
  }
  failure_.ok() ? chain_.reply(request.from, {}) : host_.endpoint.reply(request.from, failure_);
}

TableShard& Backup::table_with(std::uint64_t id) const {
  const auto found = state_.tables.find(id);
  if (found == state_.tables.end()) fail(Code::protocol_error, "a record is of an unknown table");
  return found->second;
}

void Backup::apply(const Frame& record) {
  const wire::Header& header = record.header;
  switch (header.body_case()) {
    case Body::kMovedRows:
      take_rows(record);
      break;
    case Body::kCreateTable:
      replace_table(header);
      break;
    case Body::kDropTable:
      if (auto entry = state_.tables.extract(header.drop_table()))
        disposal_.free(std::move(entry.mapped().rows), std::move(entry.mapped().staged));
      break;
    case Body::kDiscardStaged:
    case Body::kClearRows:
      erase_extras(header);
      break;
    case Body::kStep:
      end_step(header.step());
      break;
    case Body::kCommitLoad:
      for (auto& [id, table] : state_.tables) table.has_partial_load = false;
      break;
    default:
      break;
  }
  for (const wire::Outcome& outcome : header.record().outcomes()) state_.outcomes.add(outcome);
}

void Backup::take_rows(const Frame& record) {
  const wire::MovedRows& moved = record.header.moved_rows();
  TableShard& table = table_with(moved.table());
  if (!table.rows) rows_lost().value();
  std::optional<MemoryLimit::Overcommit> as_on_the_primary;
  if (table.has_partial_load) as_on_the_primary.emplace();
  within(fmt::format("table {:?}", table.definition.name),
         status_of_running([&] { take_moved_rows(table, record); }))
      .value();
  if (!record.header.record().is_of_step()) return;
  table.has_partial_step = true;
  const auto words = record.parts[0].span_of<const Key>();
  std::vector<Key>& stepped = table.stepped_keys;
  for (const auto keys : {words.first(moved.rows() + moved.erased()), words.last(moved.refused())})
    stepped.insert(stepped.end(), keys.begin(), keys.end());
}

void Backup::replace_table(const wire::Header& header) {
  const MemoryReserve::Access access;  // A clear must work when memory is full.
  const wire::TableEntry& entry = header.create_table();
  const wire::Record& record = header.record();
  const auto old = state_.tables.find(entry.id());
  if (old == state_.tables.end() || !old->second.rows || !record.keeps_rows() || entry.lost()) {
    TableShard table = table_from(entry);
    if (!entry.lost()) table.rows = state_.new_rows(table);
    TableShard replaced = std::exchange(state_.tables[entry.id()], std::move(table));
    disposal_.free(std::move(replaced.rows), std::move(replaced.staged));
  }
  TableShard& table = table_with(entry.id());
  table.steps.assign(record.steps().begin(), record.steps().end());
  table.has_partial_load = record.is_of_load();
}

void Backup::erase_extras(const wire::Header& header) {
  TableShard& table = table_with(header.record().table());
  const PartitionSet scope = state_.partitions_in(header.scope());
  if (header.has_discard_staged())
    return disposal_.discard_staged(table, header.discard_staged(),
                                    header.has_scope() ? &scope : nullptr);
  if (table.rows) table.erase_extras(scope);
}

void Backup::end_step(const wire::Step& step) {
  for (const wire::Step::Table& entry : step.tables()) {
    const auto found = state_.tables.find(entry.id());
    if (found == state_.tables.end()) continue;
    TableShard& table = found->second;
    if (counts_steps(table.definition)) table.steps = {entry.number()};
    table.has_partial_step = false;
    table.stepped_keys.clear();
    disposal_.free(nullptr, table.staged.end_step());
  }
}

}  // namespace shardwire
