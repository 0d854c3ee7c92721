#include <shardwire/group.hpp>

#include <functional>

#include "actors/collective/collective_call.hpp"
#include "actors/worker/session.hpp"
#include "storage/kernels/reduction.hpp"

namespace shardwire {
namespace {

using Kind = Signature::Kind;

template <class... Args>
void require(bool condition, fmt::format_string<Args...> format, Args&&... args) {
  if (!condition) fail(Code::invalid_argument, format, std::forward<Args>(args)...);
}

void check_elements(const auto& array) {
  require(array.type <= Type::bytes, "the element type is unknown");
  require(
      array.count == 0 || (array.data != nullptr &&
                           reinterpret_cast<std::uintptr_t>(array.data) % size_of(array.type) == 0),
      "the array is null or not aligned for its type");
}

void check_group_rank(const Communicator& members, int group_rank, std::string_view role) {
  require(group_rank >= 0 && std::cmp_less(group_rank, members.size()),
          "{} is {}, but group ranks are 0 to {}", role, group_rank, members.size() - 1);
}

/// The arrays must have the same type, and may overlap only if `part` starts at `whole[home]`.
void check_pair(const auto& whole, const auto& part, std::optional<std::size_t> home) {
  check_elements(whole);
  check_elements(part);
  require(whole.type == part.type, "the arrays' types differ: {} and {}", name_of(whole.type),
          name_of(part.type));
  const std::size_t size = size_of(whole.type);
  const auto* a = static_cast<const std::byte*>(whole.data);
  const auto* b = static_cast<const std::byte*>(part.data);
  const bool overlap =
      std::less()(a, b + (part.count * size)) && std::less()(b, a + (whole.count * size));
  require(!overlap || part.count == 0 || whole.count == 0 || (home && b == a + (*home * size)),
          "the input and the output overlap");
}

void check_block(const Communicator& members, const auto& whole, const auto& part) {
  const Group::Block own = block_of(whole.count, members.group_rank, members.size());
  require(part.count == own.count, "of {} elements, the block of group rank {} has {}, not {}",
          whole.count, members.group_rank, own.count, part.count);
  check_pair(whole, part, own.first);
}

void check_counts(const Communicator& members, std::span<const std::size_t> counts,
                  std::size_t total, std::string_view side) {
  require(counts.size() == members.size(), "{} members need as many {} counts, not {}",
          members.size(), side, counts.size());
  std::size_t left = total;
  for (const std::size_t count : counts) {
    require(count <= left, "the {} counts add up to more than the {} elements", side, total);
    left -= count;
  }
  require(left == 0, "the {} counts add up to {}, not {}", side, total - left, total);
}

Collective make_collective(Kind kind, Group::Input input, Group::Output output, Op op = Op::sum,
                           int root = 0) {
  const bool counts_input = kind == Kind::reduce_scatter || output.data == nullptr;
  return {{kind, output.data == nullptr ? input.type : output.type, op, false,
           static_cast<std::uint32_t>(root), counts_input ? input.count : output.count},
          static_cast<const std::byte*>(input.data),
          static_cast<std::byte*>(output.data)};
}

Collective in_place(Kind kind, Group::Output values, Op op = Op::sum, int root = 0) {
  check_elements(values);
  return make_collective(kind, {values.data, values.count, values.type}, values, op, root);
}

/// `describe` returns the `Collective` to run, or throws `Error` if an argument is invalid.
Rpc start(const std::shared_ptr<Session>& session, std::shared_ptr<const Communicator> members,
          std::string_view verb, const WireOptions& options, const auto& describe) {
  const auto call =
      make_recycled<CollectiveCall>(session, std::move(members), verb, options.timeout);
  if (call->members->size() == 0) {
    return session->submit(call,
                           {Code::invalid_argument, "a standing cluster has no fixed workers"});
  }
  try {
    Collective collective = describe();
    Signature& signature = collective.signature;
    require(signature.op <= Op::average, "the reduction op is unknown");
    require(!signature.reduces() || signature.type != Type::bytes, "bytes cannot be reduced");
    signature.narrow = signature.type == Type::float32 && session->narrows(options.wire);
    call->signature = signature;
    call->label.bytes = signature.count * size_of(signature.type);
    call->schedule = make_schedule(collective, call->members->group_rank, call->members->size());
  } catch (const std::exception& error) {
    call->early_failure = failure_from(error);
  }
  return session->submit(call);
}

/// A send and its matching receive run as a two-member collective with its own sequence.
Rpc start_message(const std::shared_ptr<Session>& session, const Communicator& group, bool sends,
                  int other, const WireOptions& options, const auto& describe) {
  const std::string_view verb = sends ? "send" : "receive";
  if (other < 0 || std::cmp_greater_equal(other, group.size()) ||
      std::cmp_equal(other, group.group_rank)) {
    return session->submit(
        make_recycled<CollectiveCall>(session, nullptr, verb, options.timeout),
        failure(Code::invalid_argument, "group rank {} is not another member of this group of {}",
                other, group.size()));
  }
  std::vector<int> ranks{group.ranks[group.group_rank], group.ranks[other]};
  if (!sends) std::swap(ranks[0], ranks[1]);
  return start(session, make_recycled<Communicator>(std::move(ranks), sends ? 0 : 1, group.key),
               verb, options, describe);
}

}  // namespace

const std::vector<int>& Group::ranks() const { return members_->ranks; }

int Group::place() const { return static_cast<int>(members_->group_rank); }

Group::Block Group::block(std::size_t count, int group_rank) const {
  const bool exists = group_rank >= 0 && group_rank < size();
  return exists ? block_of(count, group_rank, members_->size()) : Block{count, 0};
}

Rpc Group::all_reduce(Output values, Op op, const WireOptions& options) const {
  return start(session_, members_, "all_reduce", options,
               [&] { return in_place(Kind::all_reduce, values, op); });
}

Rpc Group::reduce_scatter(Input input, Output block, Op op, const WireOptions& options) const {
  return start(session_, members_, "reduce_scatter", options, [&] {
    check_block(*members_, input, block);
    return make_collective(Kind::reduce_scatter, input, block, op);
  });
}

Rpc Group::reduce_scatter(Output values, Op op, const WireOptions& options) const {
  return start(session_, members_, "reduce_scatter", options, [&] {
    Collective collective = in_place(Kind::reduce_scatter, values, op);
    collective.output += block(values.count, place()).first * size_of(values.type);
    return collective;
  });
}

Rpc Group::all_gather(Input block, Output output, const WireOptions& options) const {
  return start(session_, members_, "all_gather", options, [&] {
    check_block(*members_, output, block);
    return make_collective(Kind::all_gather, block, output);
  });
}

Rpc Group::broadcast(Output values, int root, const WireOptions& options) const {
  return start(session_, members_, "broadcast", options, [&] {
    check_group_rank(*members_, root, "root");
    return in_place(Kind::broadcast, values, Op::sum, root);
  });
}

Rpc Group::reduce(Output values, int root, Op op, const WireOptions& options) const {
  return start(session_, members_, "reduce", options, [&] {
    check_group_rank(*members_, root, "root");
    return in_place(Kind::reduce, values, op, root);
  });
}

Rpc Group::all_to_all(Input input, std::span<const std::size_t> send_counts, Output output,
                      std::span<const std::size_t> receive_counts,
                      const WireOptions& options) const {
  return start(session_, members_, "all_to_all", options, [&] {
    check_pair(input, output, std::nullopt);
    check_counts(*members_, send_counts, input.count, "send");
    check_counts(*members_, receive_counts, output.count, "receive");
    require(send_counts[place()] == receive_counts[place()],
            "this member sends itself {} elements, but expects {}", send_counts[place()],
            receive_counts[place()]);
    Collective collective = make_collective(Kind::all_to_all, input, output);
    collective.signature.count = 0;
    collective.send_counts = send_counts;
    collective.receive_counts = receive_counts;
    return collective;
  });
}

Rpc Group::barrier(CallOptions options) const {
  return start(session_, members_, "group_barrier", {options.timeout}, [] { return Collective{}; });
}

Rpc Group::send(Input values, int to, const WireOptions& options) const {
  return start_message(session_, *members_, true, to, options, [&] {
    check_elements(values);
    return make_collective(Kind::message, values, {});
  });
}

Rpc Group::receive(Output values, int from, const WireOptions& options) const {
  return start_message(session_, *members_, false, from, options,
                       [&] { return in_place(Kind::message, values); });
}

}  // namespace shardwire
