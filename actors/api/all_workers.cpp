#include "actors/api/all_workers.hpp"

#include "actors/worker/session.hpp"

namespace shardwire {
namespace {

// With its own key, the group has its own order of collectives, apart from the user's.
constexpr std::uint64_t private_group_key = 1;
// The others wait a little longer than the leader, so that they get the reason for its timeout.
constexpr std::chrono::seconds leader_grace(5);

}  // namespace

AllWorkers::AllWorkers(const Worker& worker, std::string_view name, CallOptions options)
    : worker_(worker),
      name_(name),
      options_{options.timeout.value_or(*worker.session_->settings().timeout)},
      group_(worker.session_, std::make_shared<Communicator>(worker.session_->world()->ranks,
                                                             worker.rank(), private_group_key)) {
  if (worker.session_->loop().is_current())
    fail(Code::would_deadlock, "{}: a continuation must not block", name);
}

// The barrier names the workers that do not come, and lets a replacement worker join the
// collectives.
void AllWorkers::barrier(const Status& own) {
  if (worker_.size() <= 1) return own.value();
  within(name_ + ", which all workers must call",
         worker_.barrier("shardwire." + name_, {.timeout = options_.timeout}).wait())
      .value();
  std::array<std::int64_t, 2> lowest{own.ok() ? worker_.size() : worker_.rank(),
                                     leads() ? options_.timeout->count() : INT64_MAX};
  within(name_, group_.all_reduce(lowest, Op::min, {options_.timeout}).wait()).value();
  const auto [first_failed, leaders_timeout] = lowest;
  options_.timeout = std::chrono::milliseconds(leaders_timeout);
  if (first_failed != worker_.size()) throw_failure_of(static_cast<int>(first_failed), own);
}

void AllWorkers::run_on_leader(const std::function<void()>& work) const {
  throw_failure_of(0, leads() ? status_of_running(work) : Status());
}

void AllWorkers::throw_failure_of(int root, const Status& own) const {
  std::string bytes = own.ok() ? "" : to_wire(own).SerializeAsString();
  try {
    broadcast(bytes, root);
  } catch (const Error& error) {
    own.value();
    throw Error({error.status().code(), error.status().message(), true});
  }
  if (worker_.size() <= 1 || worker_.rank() == root) return own.value();
  if (wire::Failure theirs; !bytes.empty() && theirs.ParseFromString(bytes))
    throw Error(within(fmt::format("worker {}", root), from_wire(theirs)));
}

void AllWorkers::broadcast(std::string& bytes, int root) const {
  if (worker_.size() <= 1) return;
  const WireOptions patient{
      std::min(*options_.timeout, std::chrono::milliseconds::max() - leader_grace) + leader_grace};
  std::int64_t size = std::ssize(bytes);
  within(name_, group_.broadcast(std::span(&size, 1), root, patient).wait()).value();
  bytes.resize(size);
  if (size != 0) within(name_, group_.broadcast(std::span(bytes), root, patient).wait()).value();
}

}  // namespace shardwire
