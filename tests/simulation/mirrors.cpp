#include "mirrors.hpp"

#include <fmt/core.h>

namespace simulation {
namespace {

using namespace std::chrono_literals;

constexpr std::size_t mirrored_dim = 2;
constexpr int mirrored_keys = 48;
constexpr auto mirrored_job_timeout = 120s;

}  // namespace

Mirrors::Mirrors(std::uint64_t seed)
    : random_(seed),
      job_({.servers = 2,
            .seed = seed,
            .settings = {.shards = 1 + pick(2),
                         .partitions = 11,
                         .timeout = mirrored_job_timeout,
                         .chunk_bytes = 8 << pick(4),
                         .replicas = replicas_,
                         .state_dir = "/state"}}) {}

sw::Table Mirrors::new_table() {
  sw::TableDefinition definition{.name = "t",
                                 .dim = mirrored_dim,
                                 .optimizer = sw::Adagrad{},
                                 .init = sw::Normal{},
                                 .dtype = pick(2) == 0 ? sw::Dtype::bf16 : sw::Dtype::float32};
  if (pick(2) == 0) definition.routing = sw::ByRange{0, mirrored_keys - 1};
  if (pick(2) == 0) definition.consistency = sw::Consistency::synchronous;
  if (pick(4) != 0) definition.evict = sw::LeastRecent{24};
  return job_.worker(0).table(definition).value();
}

void Mirrors::run() {
  for (int round = 0; round < 24; ++round) {
    const int kind = pick(16);
    if (kind < 3) disturb_job();
    if (kind >= 3 && kind < 6) disturb_mirror();
    kind == 6 || kind == 7 ? save_or_load() : write();
    job_.run_for(1us * pick(pick(2) == 0 ? 2000 : 60'000));
    if (pick(4) == 0) check();
  }
  server_faults_.relent();
  operator_.finish(true, mirrored_job_timeout);
  check();
}

void Mirrors::write() {
  std::vector<sw::Key> keys(1 + pick(16));
  for (sw::Key& key : keys) key = pick(mirrored_keys);
  std::vector<float> values(keys.size() * mirrored_dim);
  for (float& value : values) value = static_cast<float>(pick(1000));
  const int kind = pick(32);
  if (kind == 0) {
    table_.clear().wait().value();
  } else if (kind == 1) {
    table_.drop().value();
    table_ = new_table();
    has_saved_ = false;
  } else if (kind < 6) {
    table_.erase(keys).wait().value();
  } else if (kind < 10) {
    table_.pull(keys, values).wait().value();
  } else if (kind < 14) {
    table_.put(keys, values).wait().value();
  } else {
    table_.update(keys, values).wait().value();
    job_.worker(0).step().wait().value();
  }
}

void Mirrors::save_or_load() {
  server_faults_.relent();  // A frozen server may hold the folder's lock.
  if (std::exchange(has_saved_, true) && pick(3) != 0) {
    job_.worker(0).load("/saves", {.merge = pick(2) == 0}).value();
  } else {
    job_.worker(0).save("/saves").wait().value();
  }
}

void Mirrors::disturb_job() {
  const int kind = pick(8);
  if (kind == 0) {
    job_.restart("scheduler").value();
  } else if (kind < 4 || replicas_ == 1) {
    operator_.resize(random_());
  } else {
    server_faults_.strike(random_(), operator_.servers(), false);
  }
}

void Mirrors::disturb_mirror() {
  const int which = pick(operator_.servers() + 1);
  const std::string other = which == 0 ? "scheduler" : fmt::format("server {}", which - 1);
  const int kind = pick(8);
  if (kind < 2) return job_.freeze("mirror");
  if (kind == 2) return job_.partition("mirror", other);
  if (kind == 3) return job_.blackhole("mirror", other);
  // These two strike between a batch and its arrival.
  for (const auto end = job_.now() + 60ms; const auto message = job_.step(end - job_.now());) {
    if (!message->header().has_row_changes() || pick(2) == 0) continue;
    return kind < 6 ? sw::Harness::drop(*message) : job_.delay(*message, 1ms * pick(400));
  }
}

// After a move, the shards may evict more by themselves. Such a run proves nothing.
void Mirrors::check() {
  Rows before = table_rows();
  const sw::Harness::Duration since = job_.now();
  job_.thaw("mirror");
  const auto is_fresh = [&] { return mirror_.lag() < job_.now() - since; };
  if (!job_.run_until(is_fresh, 300ms)) server_faults_.relent();
  // A mirror keeps its former rows until a table that is new, or has only new servers, has a row.
  if (before.empty() && !job_.run_until(is_fresh, 2s) &&
      mirror_.wait({.timeout = 10s}).message().find("still empty") != std::string::npos) {
    table_.put(std::array{sw::Key{0}}, std::array{1.F, 2.F}).wait().value();
    before = table_rows();
  }
  guarantee(job_.run_until(is_fresh, 30s), "a mirror catches up");
  const Rows mirrored = mirror_rows();
  guarantee(mirrored == before || table_rows() != before, "a fresh mirror has the table's bits");
}

Mirrors::Rows Mirrors::table_rows() const {
  Rows rows;
  for (sw::Cursor cursor; !cursor.done();) {
    const sw::RowBatch batch = table_.scan(cursor).value();
    for (std::size_t i = 0; i < batch.keys.size(); ++i) {
      const auto row = batch.rows.span().subspan(i * mirrored_dim, mirrored_dim);
      rows[batch.keys.data()[i]].assign(row.begin(), row.end());
    }
  }
  return rows;
}

Mirrors::Rows Mirrors::mirror_rows() const {
  Rows rows;
  for (sw::Key key = 0; key < mirrored_keys; ++key) {
    std::vector<float> row(mirrored_dim);
    std::uint8_t found = 0;
    mirror_.pull({&key, 1}, row, {&found, 1}).value();
    if (found != 0) rows[key] = row;
  }
  guarantee(rows.size() == mirror_.count(), "a mirror counts its rows");
  return rows;
}

}  // namespace simulation
