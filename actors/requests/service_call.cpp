#include "actors/requests/service_call.hpp"

#include "actors/runtime/waiting.hpp"
#include "actors/service/service_codec.hpp"
#include "actors/worker/session.hpp"
#include "storage/schema/overloaded.hpp"
#include "storage/schema/partitioner.hpp"

namespace shardwire {
namespace {

NodeId host_of_shard(const wire::Roster& roster, std::size_t shard) {
  const wire::Roster::Shard& entry = roster.shards(static_cast<int>(shard));
  return {Role::server, static_cast<int>(entry.server()), static_cast<int>(entry.index())};
}

std::vector<NodeId> hosts_of(Role role, const wire::Roster& roster) {
  std::vector<NodeId> hosts;
  if (role == Role::scheduler) hosts.push_back({role});
  for (int shard = 0; role == Role::server && shard < roster.shards_size(); ++shard)
    hosts.push_back(host_of_shard(roster, shard));
  for (int rank = 0; role == Role::worker && std::cmp_less(rank, roster.workers()); ++rank)
    hosts.push_back({role, rank});
  if (hosts.empty()) {
    fail(Code::invalid_argument, "the job has no {}",
         role == Role::server ? "servers" : "fixed workers");
  }
  return hosts;
}

/// The value of `Part::shard` for this host. Throws `Error` if the job has no such host.
std::size_t destination_of(const NodeId& host, const wire::Roster& roster) {
  if (host == NodeId{Role::scheduler}) return Part::scheduler;
  if (host.role == Role::worker && host.shard == 0 && host.rank >= 0 &&
      std::cmp_less(host.rank, roster.workers())) {
    return Part::first_worker + host.rank;
  }
  const auto& shards = roster.shards();
  const auto server_of = [](const wire::Roster::Shard& shard) {
    return std::int64_t{shard.server()};
  };
  const std::size_t shard =
      (std::ranges::lower_bound(shards, host.rank, {}, server_of) - shards.begin()) + host.shard;
  if (std::cmp_less(shard, shards.size()) && host_of_shard(roster, shard) == host) return shard;
  fail(Code::invalid_argument, "the job has no {}", to_string(host));
}

}  // namespace

ServiceCall::ServiceCall(std::shared_ptr<Session> session, const std::string& name,
                         const ServiceOptions& options)
    : Call(std::move(session), options.read_only ? Kind::read : Kind::write, options.timeout),
      name_(name.substr(0, max_name_bytes + 1)) {
  label = {"service", name_};
}

std::string ServiceCall::subject() const { return fmt::format("call of service {:?}", name_); }

detail::AnyServiceRpc ServiceCall::start(const std::shared_ptr<ServiceCall>& call,
                                         const Task& prepare) {
  Status checked;
  try {
    const InterruptsOffOnLoop guard(session_of(*call).loop());
    validate_name("service", call->name_).value();
    prepare();
  } catch (const std::exception& error) {
    checked = failure_from(error);
  }
  return {session_of(*call).submit(call, std::move(checked)), call};
}

Frame& ServiceCall::add_request(const NodeId& host, const std::string& message, std::size_t bytes) {
  Outgoing& request = add_part(destination_of(host, session_of(*this).roster()));
  answers_.push_back({host, {Code::pending, ""}});
  request.bytes =
      std::max<std::size_t>(message.size() + bytes, 1);  // Never 0, so that it can be withdrawn.
  label.bytes += message.size() + bytes;
  request.frame.header.set_stream(stream_of_service(name_));
  wire::ServiceCall& call = *request.frame.header.mutable_service_call();
  call.set_message(message);
  const Session& session = session_of(*this);
  call.set_caller(host.role == Role::worker ? session.roster().rank() : session.cluster_rank());
  call.set_role(static_cast<std::uint32_t>(host.role));
  call.set_rank(host.rank);
  call.set_shard(host.shard);
  return request.frame;
}

void ServiceCall::address(const Recipients& hosts, const std::string& message,
                          const Bytes& payload) {
  const Values values(payload, {});
  check_size(message, values).value();
  const auto send_to = [&](std::span<const NodeId> all) {
    reserve(call_overhead_bytes + payload.size() +
            (all.size() * (part_overhead_bytes + message.size())))
        .value();
    for (const NodeId& host : all) attach(values, add_request(host, message, payload.size()));
  };
  match(
      hosts, [&](const NodeId& host) { send_to({&host, 1}); },
      [&](Role role) { send_to(hosts_of(role, session_of(*this).roster())); },
      [&](const std::vector<NodeId>& list) { send_to(list); });
}

void ServiceCall::split(std::span<const Key> keys, const KeyRouting& routing,
                        const std::string& message, const Values& values) {
  check_size(message, {}).value();
  check_values(values, keys.size()).value();
  if (keys.empty() && !values.bytes().empty()) fail(Code::invalid_argument, "values need keys");
  const wire::Roster& roster = session_of(*this).roster();
  const auto shards = static_cast<std::uint32_t>(roster.shards_size());
  if (shards == 0) fail(Code::invalid_argument, "the job has no servers");
  const auto shard_of = match(
      routing,
      [&](const Routing& ours) -> std::function<std::size_t(Key, std::size_t)> {
        validate_routing(ours).value();
        return [&, partitioner = Partitioner(ours, roster.partitions())](Key key, std::size_t) {
          return partitioner.shard_of(key, shards);
        };
      },
      [](const std::function<std::size_t(Key, std::size_t)>& theirs) { return theirs; });
  const std::size_t all_bytes = keys.size_bytes() + values.bytes().size();
  reserve(overhead_for(keys.size(), all_bytes, message.size()) + all_bytes).value();

  key_count_ = keys.size();
  std::vector<Chunk> open(shards);
  const auto add_key = [&](std::size_t slot) {
    const std::size_t shard = shard_of(keys[slot], shards);
    if (shard >= shards)
      fail(Code::invalid_argument, "key {} is routed to shard {} of {}", keys[slot], shard, shards);
    const std::size_t bytes = sizeof(Key) + (values.size() == 0 ? 0 : values[slot].size());
    if (!open[shard].slots.empty() &&
        open[shard].bytes + bytes > *session_of(*this).settings().chunk_bytes)
      send_chunk(shard, std::exchange(open[shard], {}), keys, message, values);
    open[shard].slots.push_back(slot);
    open[shard].bytes += bytes;
  };
  for_each_interruptibly(keys.size(), all_bytes / std::max<std::size_t>(keys.size(), 1), add_key);
  for (std::size_t shard = 0; shard < shards; ++shard) {
    if (!open[shard].slots.empty())
      send_chunk(shard, std::move(open[shard]), keys, message, values);
  }
}

void ServiceCall::send_chunk(std::size_t shard, Chunk chunk, std::span<const Key> keys,
                             const std::string& message, const Values& values) {
  const View<Key> chunk_keys = allocate<Key>(chunk.slots.size());
  std::ranges::transform(chunk.slots, chunk_keys.data(),
                         [&](std::size_t slot) { return keys[slot]; });
  Values chunk_values = values;
  if (values.size() != 0 && chunk.slots.size() != keys.size()) {
    std::vector<std::span<const std::byte>> runs;
    runs.reserve(chunk.slots.size());
    for (const std::size_t slot : chunk.slots) runs.push_back(values[slot].span());
    chunk_values = Values::copy_of(runs);
  }
  check_size(message, chunk_values).value();
  Frame& frame =
      add_request(host_of_shard(session_of(*this).roster(), shard), message, chunk.bytes);
  frame.parts[0] = chunk_keys.as<const std::byte>();
  attach(chunk_values, frame);
  chunks_.push_back(std::move(chunk));
}

Status ServiceCall::absorb(std::size_t part, Frame& reply) {
  Answer<std::string>& answer = answers_[part];
  const Values values = values_of(reply);
  if (!reply.header.has_service_reply() ||
      !check_values(values, chunks_.empty() ? 0 : chunks_[part].slots.size()).ok()) {
    return answer.status = {Code::protocol_error, "the service sent a malformed answer"};
  }
  label.bytes += reply.header.service_reply().size() + values.bytes().size();
  answer = {answer.node, {}, std::move(*reply.header.mutable_service_reply()), values.bytes()};
  if (!chunks_.empty()) chunks_[part].answered = values;
  return {};
}

bool ServiceCall::goes_on_after(std::size_t part, const Status& failure) {
  answers_[part].status = failure;
  return true;
}

void ServiceCall::conclude(const Status& status) {
  for (Answer<std::string>& answer : answers_) {
    if (answer.status.code() == Code::pending) answer.status = status;
  }
}

Values ServiceCall::values() const {
  const auto has_values = [](const Chunk& chunk) { return chunk.answered.size() != 0; };
  if (!status().ok() || std::ranges::none_of(chunks_, has_values)) return {};
  if (chunks_.size() == 1) return chunks_.front().answered;
  std::vector<std::span<const std::byte>> runs(key_count_);
  for (const Chunk& chunk : chunks_) {
    for (std::size_t i = 0; i < chunk.answered.size(); ++i)
      runs[chunk.slots[i]] = chunk.answered[i].span();
  }
  return Values::copy_of(runs);
}

}  // namespace shardwire
