#include <shardwire/testing/conformance.hpp>

#include <google/protobuf/text_format.h>

#include <algorithm>

#include "actors/testing/link_pair.hpp"
#include "proto/failure.hpp"

namespace shardwire {
namespace {

namespace pb = google::protobuf;

constexpr std::size_t large_part = std::size_t{8} << 20U;  // More than a socket's buffers hold.

std::string pattern(std::size_t size, std::size_t salt) {
  std::string text(size, 0);
  for (std::size_t i = 0; i < size; ++i) text[i] = static_cast<char>(((i + salt) % 251) + 1);
  return text;
}

std::span<std::byte> memory_of(std::string& text) {
  return std::as_writable_bytes(std::span(text));
}
Bytes part_of(std::string text) { return copy_of(memory_of(text)); }
std::string_view text_of(const Bytes& part) { return {part.as<const char>().data(), part.size()}; }

Frame reply_for(std::uint64_t loan, const std::string& rows) {
  Frame frame{.parts = {part_of(rows), {}, {}}};
  frame.header.set_is_reply(true);
  frame.header.set_loan(loan);
  return frame;
}

/// Gives the field, and all within it, a value other than the default. By reflection, so that a
/// new field is covered from the day it is added.
void fill(pb::Message& message, const pb::FieldDescriptor& field) {
  const pb::Reflection& fields = *message.GetReflection();
  if (field.cpp_type() == pb::FieldDescriptor::CPPTYPE_MESSAGE) {
    pb::Message& inner = field.is_repeated() ? *fields.AddMessage(&message, &field)
                                             : *fields.MutableMessage(&message, &field);
    for (int i = 0; i < inner.GetDescriptor()->field_count(); ++i)
      fill(inner, *inner.GetDescriptor()->field(i));
    return;
  }
  const bool is_text = field.cpp_type() == pb::FieldDescriptor::CPPTYPE_STRING;
  const std::string line = field.name() + (is_text ? R"(: "a\0b")" : ": 1");
  demand(pb::TextFormat::MergeFromString(line, &message),
         "the suite cannot set " + field.full_name());
}

void every_header_field_round_trips(LinkPair& pair) {
  pair.connect();
  const pb::Descriptor& header = *wire::Header::descriptor();
  for (int i = 0; i < header.field_count(); ++i) {
    Frame sent;
    fill(sent.header, *header.field(i));
    pair.dialer.send(sent);
    pair.acceptor.send(pair.acceptor.next_frame());
    const std::string back = pair.dialer.next_frame().header.SerializeAsString();
    demand(!back.empty() && back == sent.header.SerializeAsString(),
           header.field(i)->name() + " was changed on the way");
  }
}

void frames_keep_their_order_and_parts(LinkPair& pair) {
  constexpr std::array<std::size_t, 7> sizes{0, 1, 7, 4096, 0, 65'537, 1'000'003};
  const auto part = [&](std::size_t frame, std::size_t index) {
    return pattern(sizes[(frame * (index + 1)) % sizes.size()], frame + index);
  };
  const auto send_all = [&](LinkEnd& end) {
    for (std::size_t i = 0; i < 20; ++i) {
      Frame frame{.parts = {part_of(part(i, 0)), part_of(part(i, 1)), part_of(part(i, 2))}};
      frame.header.set_sequence(i);
      end.send(frame);
    }
  };
  pair.dial();
  send_all(pair.dialer);  // Without waiting for the link to be accepted.
  pair.acceptor.await_link();
  send_all(pair.acceptor);
  for (LinkEnd* end : {&pair.acceptor, &pair.dialer}) {
    for (std::size_t i = 0; i < 20; ++i) {
      const Frame frame = end->next_frame();
      demand(frame.header.sequence() == i, "frames came out of order");
      for (std::size_t index = 0; index < frame_parts; ++index)
        demand(text_of(frame.parts[index]) == part(i, index), "a part was changed");
    }
  }
}

void a_reply_lands_in_its_loan_once_and_only_if_it_fits(LinkPair& pair) {
  const auto fitting = allocate_bytes(100'000);
  const auto too_small = copy_of(part_of("small").span());
  pair.connect();
  pair.dialer.run([&] {
    pair.dialer.link().lend(1, fitting);
    pair.dialer.link().lend(2, too_small);
  });
  const std::string rows = pattern(fitting.size(), 1);
  for (const Frame& reply :
       {reply_for(1, rows), reply_for(1, pattern(rows.size(), 2)), reply_for(2, rows)})
    pair.acceptor.send(reply);
  demand(pair.dialer.next_frame().parts[0].data() == fitting.data(),
         "the reply did not land in its loan");
  pair.dialer.next_frame();
  demand(text_of(pair.dialer.next_frame().parts[0]) == rows,
         "a reply that fits no loan was changed");
  demand(text_of(fitting) == rows, "a loan was used after its reply");
  demand(text_of(too_small) == "small", "a loan of another size was written");
}

void a_revoked_loan_is_never_written(LinkPair& pair) {
  std::string& buffer = pair.callers_memory = std::string(large_part, 0);
  pair.connect();
  pair.dialer.run([&] { pair.dialer.link().lend(1, borrow_output(memory_of(buffer))); });
  pair.acceptor.send(reply_for(1, pattern(large_part, 1)));
  pair.acceptor.send({});
  // As soon as the first byte is there, which for a stream is in the middle of the reply.
  bool revoked = false;
  for (const Time end = pair.dialer.now() + LinkEnd::patience; !revoked;) {
    demand(pair.dialer.now() < end, "the reply did not land in its loan");
    pair.dialer.run([&] {
      revoked = buffer.front() != 0;
      if (!revoked) return;
      pair.dialer.link().revoke(1);
      std::ranges::fill(buffer, 0);
    });
  }
  pair.dialer.next_frame();
  pair.dialer.next_frame();
  demand(buffer.find_first_not_of('\0') == std::string::npos, "a revoked loan was written");
}

void borrowed_input_can_be_taken_back(LinkPair& pair) {
  std::string& rows = pair.callers_memory = pattern(large_part, 1);
  pair.connect();
  pair.dialer.run([&] {
    Bytes borrowed = borrow_input(memory_of(rows));
    pair.dialer.link().send({.parts = {borrowed, {}, {}}});
    borrowed.give_back();
    std::ranges::fill(rows, 0);
  });
  demand(text_of(pair.acceptor.next_frame().parts[0]) == pattern(large_part, 1),
         "input was read after it was taken back");
}

void views_are_dropped_once_sent(LinkPair& pair) {
  struct Watched : Resource {
    Watched() : Resource({}) { move_to(memory); }
    std::array<std::byte, 100> memory{};
  };
  auto resource = std::make_shared<Watched>();
  const std::weak_ptr watch = resource;
  pair.connect();
  pair.dialer.send({.parts = {Bytes(std::move(resource)), {}, {}}});
  pair.acceptor.next_frame();
  pair.acceptor.send({});
  pair.dialer.next_frame();
  demand(watch.expired(), "a part was held after the peer had it");
}

void closing_delivers_what_was_sent_then_breaks_the_other_end(LinkPair& pair) {
  pair.connect();
  pair.acceptor.run([&] {
    pair.acceptor.link().send(reply_for(0, "last"));
    pair.acceptor.link().close();
    pair.acceptor.link().send({});
  });
  demand(pair.dialer.next_break().code() == Code::unreachable,
         "a closed link is not `unreachable`");
  pair.dialer.send({});
  demand(pair.dialer.frames_heard() == 1, "the last frame was lost, or one came after it");
  demand(pair.dialer.breaks_heard() == 1, "the link broke twice");
  demand(pair.acceptor.breaks_heard() == 0, "the end that closed was called back");
}

void nobody_listening_is_not_found(LinkPair& pair) {
  pair.stop_listening();
  pair.dial();
  demand(pair.dialer.next_break().code() == Code::not_found, "the link broke with another code");
}

void a_taken_address_is_an_error(LinkPair& pair) {
  pair.dialer.run([&] {
    const auto second =
        pair.dialer.broker().listen(pair.address, Broker::Reach::this_host, [](const auto&) {});
    demand(!second.ok(), "two listeners got one address");
  });
}

void a_stranger_may_send_no_payload(LinkPair& pair) {
  pair.trusted = false;
  pair.connect();
  pair.dialer.send(reply_for(0, "rows"));
  demand(pair.acceptor.next_break().code() == Code::protocol_error,
         "the link broke with another code");
  demand(pair.acceptor.frames_heard() == 0, "the frame was delivered");
}

struct Check {
  std::string_view name;
  void (*run)(LinkPair&);
};

#define SHARDWIRE_CHECK(function) \
  Check { #function, function }
constexpr std::array checks{
    SHARDWIRE_CHECK(every_header_field_round_trips),
    SHARDWIRE_CHECK(frames_keep_their_order_and_parts),
    SHARDWIRE_CHECK(a_reply_lands_in_its_loan_once_and_only_if_it_fits),
    SHARDWIRE_CHECK(a_revoked_loan_is_never_written),
    SHARDWIRE_CHECK(borrowed_input_can_be_taken_back),
    SHARDWIRE_CHECK(views_are_dropped_once_sent),
    SHARDWIRE_CHECK(closing_delivers_what_was_sent_then_breaks_the_other_end),
    SHARDWIRE_CHECK(nobody_listening_is_not_found),
    SHARDWIRE_CHECK(a_taken_address_is_an_error),
    SHARDWIRE_CHECK(a_stranger_may_send_no_payload),
};

}  // namespace

std::vector<std::string> broker_checks() {
  std::vector<std::string> names(checks.size());
  std::ranges::transform(checks, names.begin(), &Check::name);
  return names;
}

Status check_broker(const std::string& check, const BrokerUnderTest& broker) try {
  const auto* found = std::ranges::find(checks, check, &Check::name);
  if (found == checks.end())
    return failure(Code::not_found, "there is no check called {:?}", check);
  LinkPair pair(broker);
  found->run(pair);
  return {};
} catch (const std::exception& error) {
  return within(check, failure_from(error));
}

}  // namespace shardwire
