#include "resizes.hpp"

#include <fmt/core.h>

#include <algorithm>
#include <map>

namespace simulation {
namespace {

using namespace std::chrono_literals;

constexpr std::size_t width = 3;
constexpr int key_range = 24;
constexpr int most_servers = 4;
constexpr auto timeout = 30s;

std::string server_name(std::uint64_t rank) { return fmt::format("server {}", rank); }

}  // namespace

void Operator::resize(std::uint64_t random) {
  const std::string server = server_name((random >> 8U) % servers_);
  if (random % 3 == 0 && servers_ < most_servers) {
    job_.add_server();
    ++servers_;
    return;
  }
  try {
    if (job_.outcome(server)) return job_.restart(server).value();
  } catch (const sw::Error&) {
    return;  // It was killed.
  }
  drains_.push_back(job_.drain(server));
}

void Operator::finish(bool had_deaths, sw::Harness::Duration job_timeout) {
  const auto have_ended = [this] { return std::ranges::all_of(drains_, &sw::Rpc::ready); };
  guarantee(job_.run_until(have_ended, job_timeout + 1s), "a drain ends by its deadline");
  for (const sw::Rpc& drain : std::exchange(drains_, {})) {
    const sw::Status status = drain.wait();
    const bool was_refused = status.code() == sw::Code::not_found ||
                             status.message().find("no other server") != std::string::npos;
    if (!had_deaths && !was_refused) status.value();
  }
}

Resizes::Resizes(std::uint64_t seed, int replicas, bool is_disturbed)
    : seed_(seed),
      replicas_(replicas),
      is_disturbed_(is_disturbed),
      script_(seed),
      faults_(~seed),
      job_({.servers = is_disturbed ? std::max(replicas, 2) : 1,
            .workers = workers,
            .seed = seed,
            .settings = {.shards = is_disturbed ? 1 + static_cast<int>(seed % 2) : 1,
                         .partitions = 11,
                         .timeout = timeout,
                         .chunk_bytes =
                             (is_disturbed ? 1 + (seed / 2 % 4) : 100) * width * sizeof(float),
                         .replicas = replicas}}),
      operator_(job_, std::max(replicas, 2)) {
  for (int rank = 0; rank < workers; ++rank) {
    const sw::Worker& worker = job_.worker(rank);
    counted_.push_back(worker
                           .table({.name = fmt::format("counted {}", rank),
                                   .dim = width,
                                   .optimizer = sw::Adam{},
                                   .init = sw::Normal{},
                                   .dtype = sw::Dtype::bf16,
                                   .admit = sw::MinCount{2, 1408},
                                   .evict = sw::LeastRecent{10'000}})
                           .value());
    exact_.push_back(worker
                         .table({.name = fmt::format("exact {}", rank),
                                 .dim = width,
                                 .optimizer = sw::Sgd{.lr = 1},
                                 .init = sw::Constant{1},
                                 .routing = sw::ByRange{0, key_range - 1}})
                         .value());
    synchronous_.push_back(worker
                               .table({.name = "synchronous",
                                       .dim = width,
                                       .optimizer = sw::Adam{},
                                       .init = sw::Normal{},
                                       .routing = sw::ByModulo{},
                                       .consistency = sw::Consistency::synchronous})
                               .value());
  }
}

void Resizes::run() {
  // Most runs with replicas are short, so that many seeds are affordable.
  const int rounds = replicas_ > 1 && seed_ % 16 != 0 ? 6 : 30;
  play(rounds);
  server_faults_.relent();
  operator_.finish(replicas_ > 1, timeout);
  Resizes twin(seed_, 1, false);
  twin.play(rounds);
  const auto [ours, theirs] = std::ranges::mismatch(outputs_, twin.outputs_);
  if (ours != outputs_.end())
    throw std::runtime_error(
        fmt::format("broken: moves and failovers change no result, but number {} differs",
                    ours - outputs_.begin()));
  guarantee(replicas_ > 1 || job_.worker(0).dead_nodes().value().empty(),
            "a drained server does not count as dead");
}

Resizes::Keys Resizes::pick_keys() {
  Keys keys(1 + pick(10));
  for (sw::Key& key : keys) key = pick(key_range);
  return keys;
}

Resizes::Floats& Resizes::new_input(std::size_t rows) {
  Floats& values = inputs_.emplace_back(rows * width);
  for (float& value : values) value = static_cast<float>(pick(3) - 1);
  return values;
}

Resizes::Floats& Resizes::new_output(std::size_t floats) { return outputs_.emplace_back(floats); }

void Resizes::play(int rounds) {
  for (int round = 0; round < rounds; ++round) {
    const bool is_exact = pick(2) == 0;
    const sw::Table& table = (is_exact ? exact_ : counted_)[pick(workers)];
    for (int writes = pick(4); writes > 0; --writes) write(table, is_exact);
    const int kind = pick(12);
    if (kind < 6) read(table, is_exact);
    if (kind == 6) new_output(1)[0] = static_cast<float>(table.count().value());
    if (kind == 7) scan(table);
    if (kind == 8 || kind == 9) step();
    if (kind == 10) save_or_load();
    disturb();
  }
  await_calls();
  for (const auto* tables : {&counted_, &exact_}) {
    for (const sw::Table& table : *tables) scan(table);
  }
  scan(synchronous_[0]);
}

void Resizes::disturb() {
  if (!is_disturbed_) return;
  const auto any_node = [this] {
    const std::uint64_t which = faults_() % (operator_.servers() + workers + 1);
    if (which == 0) return std::string("scheduler");
    return which <= workers ? fmt::format("worker {}", which - 1)
                            : server_name(which - workers - 1);
  };
  const auto short_time = [this] { return sw::Harness::Duration(faults_() % 400'000); };
  const std::uint64_t kind = faults_() % 16;
  if (kind < (replicas_ > 1 ? 1U : 2U)) {
    maybe_crash_soon(10ms);
    operator_.resize(faults_());
  }
  if (kind == 15 && replicas_ > 1) server_faults_.strike(faults_(), operator_.servers(), false);
  const std::string node = any_node();
  if (kind == 2 || kind == 3) job_.reset(node, any_node());
  if (kind == 4) job_.freeze(node);
  job_.run_for(short_time() * (kind == 4 ? 8 : 1));
  if (kind == 4) job_.thaw(node);
  if (kind < 5 || kind > 8) return;
  const auto message = job_.step(1ms);
  if (!message || message->header().has_goodbye() || message->header().has_failure()) return;
  try {
    kind == 5 ? sw::Harness::drop(*message) : job_.delay(*message, 10 * short_time());
  } catch (const sw::Error& error) {
    guarantee(error.status().code() == sw::Code::invalid_argument,
              "only a closing link sends at once");
  }
}

void Resizes::maybe_crash_soon(sw::Harness::Duration time) {
  if (replicas_ > 1 && faults_() % 2 == 0)
    server_faults_.crash_soon(faults_(), operator_.servers(), time);
}

void Resizes::await_calls(bool may_need_all_servers) {
  for (int i = 0; i < 3 && !std::ranges::all_of(calls_, &sw::Rpc::ready); ++i) disturb();
  const auto have_ended = [this] { return std::ranges::all_of(calls_, &sw::Rpc::ready); };
  if (replicas_ > 1 && !job_.run_until(have_ended, 3s)) {
    guarantee(may_need_all_servers, "a failover ends by itself");
    server_faults_.relent();
  }
  sw::wait_all(std::exchange(calls_, {})).value();
}

void Resizes::write(const sw::Table& table, bool is_exact) {
  const Keys keys = pick_keys();
  const Floats& values = new_input(keys.size());
  const sw::WireOptions options{.wire = pick(2) == 0 ? sw::Wire::bf16 : sw::Wire::float32};
  const std::vector<std::uint64_t> offsets{0, keys.size() / 2};
  const int kind = pick(16);
  if (kind == 0) {
    calls_.push_back(table.clear());
  } else if (kind == 1) {
    calls_.push_back(table.erase(keys));
  } else if (kind == 2) {
    calls_.push_back(table.put(keys, values));
  } else if (kind < 6) {
    calls_.push_back(table.add(keys, values));
  } else if (kind < 11 && is_exact) {
    calls_.push_back(table.update_bags({keys, offsets}, new_input(offsets.size()), options));
  } else {
    calls_.push_back(table.update(keys, values, options));
  }
  if (pick(2) == 0) disturb();
}

// It waits for the read, since one that is resent may see later writes.
void Resizes::read(const sw::Table& table, bool is_exact) {
  const Keys keys = pick_keys();
  const std::vector<std::uint64_t> offsets{0, keys.size() / 2};
  const sw::Wire wire = pick(2) == 0 ? sw::Wire::bf16 : sw::Wire::float32;
  std::vector<std::uint8_t> found(keys.size());
  const int kind = pick(3);
  if (kind == 0 && is_exact) {
    calls_.push_back(
        table.pull_bags({keys, offsets}, new_output(offsets.size() * width), {.wire = wire}));
  } else if (kind == 1) {
    const Floats& gradients = new_input(keys.size());
    calls_.push_back(
        table.update_and_pull(keys, gradients, new_output(keys.size() * width), {.wire = wire}));
  } else {
    calls_.push_back(table.pull(keys, new_output(keys.size() * width),
                                {.create = pick(2) == 0, .found = found, .wire = wire}));
  }
  await_calls();
  new_output(0).assign(found.begin(), found.end());
}

void Resizes::scan(const sw::Table& table) {
  std::multimap<sw::Key, Floats> rows;
  for (sw::Cursor cursor; !cursor.done(); disturb()) {
    const sw::RowBatch batch = table.scan_with_optimizer_state(cursor).value();
    for (std::size_t i = 0; i < batch.keys.size(); ++i) {
      const std::size_t floats = batch.rows.size() / batch.keys.size();
      const auto row = batch.rows.span().subspan(i * floats, floats);
      rows.emplace(batch.keys.data()[i], Floats(row.begin(), row.end()));
    }
  }
  Floats& output = new_output(0);
  for (const auto& [key, row] : rows) {
    output.push_back(static_cast<float>(key));
    output.insert(output.end(), row.begin(), row.end());
  }
}

void Resizes::step() {
  for (int updates = 0; updates < 4; ++updates) {
    const Keys keys = pick_keys();
    calls_.push_back(synchronous_[updates % workers].update(keys, new_input(keys.size())));
    disturb();
  }
  if (pick(4) == 0) return await_calls();  // The gradients stay staged for a while.
  for (int rank = 0; rank < workers; ++rank) {
    if (rank == workers - 1) maybe_crash_soon(1500us);
    calls_.push_back(job_.worker(rank).step());
    disturb();
  }
  const Keys keys = pick_keys();
  calls_.push_back(synchronous_[pick(workers)].pull(keys, new_output(keys.size() * width)));
  await_calls();
}

void Resizes::save_or_load() {
  await_calls();
  const int kind = pick(3);
  if (!has_saved_ || kind != 0) {
    maybe_crash_soon(6ms);
    calls_.push_back(job_.worker(0).save("/resized", {.incremental = true}));
    await_calls(true);  // A frozen server may hold the folder's lock.
    has_saved_ = true;
  }
  if (kind == 1) return;
  write(exact_[0], true);
  await_calls();
  maybe_crash_soon(8ms);
  job_.worker(0).load("/resized", {.merge = pick(3) == 0}).value();
}

}  // namespace simulation
