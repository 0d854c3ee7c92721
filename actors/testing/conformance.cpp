#include <shardwire/testing/conformance.hpp>

#include <google/protobuf/text_format.h>

#include <algorithm>

#include "actors/testing/link_pair.hpp"
#include "proto/failure.hpp"
#include "storage/memory/borrowed.hpp"
#include "storage/memory/shareable_pages.hpp"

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

/// Sets the field, and every field nested in it, to a non-default value. Uses reflection, so that
/// new fields are covered automatically.
void fill(pb::Message& message, const pb::FieldDescriptor& field) {
#ifdef __SANITIZE_THREAD__
  if (field.is_map()) return;  // A map then has another layout than Protobuf's library expects.
#endif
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
    // Links set and remove `placement` themselves.
    if (header.field(i)->number() == wire::Header::kPlacementFieldNumber) continue;
    Frame sent;
    fill(sent.header, *header.field(i));
    pair.dialer([&](LinkEnd& end) { end.send(sent); });
    pair.acceptor([](LinkEnd& end) { end.send(end.next_frame()); });
    pair.dialer([&](LinkEnd& end) {
      const std::string back = end.next_frame().header.SerializeAsString();
      demand(!back.empty() && back == sent.header.SerializeAsString(),
             header.field(i)->name() + " was changed on the way");
    });
  }
}

void frames_keep_their_order_and_parts(LinkPair& pair) {
  constexpr std::array<std::size_t, 7> sizes{0, 1, 7, 4096, 0, 65'537, 1'000'003};
  constexpr std::size_t frames = 20;
  const auto part = [&](std::size_t frame, std::size_t index) {
    return pattern(sizes[(frame * (index + 1)) % sizes.size()], frame + index);
  };
  const auto send_all = [&](LinkEnd& end) {
    for (std::size_t i = 0; i < frames; ++i) {
      Frame frame{.parts = {part_of(part(i, 0)), part_of(part(i, 1)), part_of(part(i, 2))}};
      frame.header.set_sequence(i);
      end.send(frame);
    }
  };
  const auto receive_all = [&](LinkEnd& end) {
    for (std::size_t i = 0; i < frames; ++i) {
      const Frame frame = end.next_frame();
      demand(frame.header.sequence() == i, "frames came out of order");
      for (std::size_t index = 0; index < frame_parts; ++index)
        demand(text_of(frame.parts[index]) == part(i, index), "a part was changed");
    }
  };
  pair.dial();
  pair.dialer(send_all);  // Without waiting for the link to be accepted.
  pair.acceptor(&LinkEnd::await_link);
  pair.acceptor(send_all);
  pair.acceptor(receive_all);
  pair.dialer(receive_all);
}

void many_small_frames_flow_both_ways_at_once(LinkPair& pair) {
  constexpr std::size_t frames = 1000;
  const auto send_all = [](LinkEnd& end) {
    end.run([&] {
      for (std::size_t i = 0; i < frames; ++i)
        end.link().send({.parts = {part_of(pattern(600, i))}});
    });
  };
  const auto receive_all = [](LinkEnd& end) {
    for (std::size_t i = 0; i < frames; ++i)
      demand(text_of(end.next_frame().parts[0]) == pattern(600, i), "a frame was changed");
  };
  pair.connect();
  pair.dialer(send_all);
  pair.acceptor(send_all);
  pair.acceptor(receive_all);
  pair.dialer(receive_all);
}

void a_reply_lands_in_its_loan_once_and_only_if_it_fits(LinkPair& pair) {
  const auto fitting = allocate_bytes(100'000);
  const auto too_small = copy_of(part_of("small").span());
  const std::string rows = pattern(fitting.size(), 1);
  pair.connect();
  pair.dialer([&](LinkEnd& end) {
    end.lend(1, fitting);
    end.lend(2, too_small);
  });
  pair.acceptor([&](LinkEnd& end) {
    end.send(reply_for(1, rows));
    end.send(reply_for(1, pattern(rows.size(), 2)));
    end.send(reply_for(2, rows));
  });
  pair.dialer([&](LinkEnd& end) {
    demand(end.next_frame().parts[0].data() == fitting.data(),
           "the reply did not land in its loan");
    end.next_frame();
    demand(text_of(end.next_frame().parts[0]) == rows, "a reply that fits no loan was changed");
    demand(text_of(fitting) == rows, "a loan was used after its reply");
    demand(text_of(too_small) == "small", "a loan of another size was written");
  });
}

void a_revoked_loan_is_never_written(LinkPair& pair) {
  std::string& buffer = pair.callers_memory = std::string(large_part, 0);
  pair.connect();
  pair.dialer([&](LinkEnd& end) { end.lend(1, borrow_output(memory_of(buffer))); });
  pair.acceptor([](LinkEnd& end) {
    end.send(reply_for(1, pattern(large_part, 1)));
    end.send({});
  });
  pair.dialer([&](LinkEnd& end) {
    // Revoke as soon as the first byte arrives, which on a stream link is in mid-reply.
    bool revoked = false;
    for (const Time deadline = end.now() + LinkEnd::timeout; !revoked;) {
      demand(end.now() < deadline, "the reply did not land in its loan");
      end.run([&] {
        revoked = buffer.front() != 0;
        if (!revoked) return;
        end.link().revoke(1);
        std::ranges::fill(buffer, 0);
      });
    }
    end.next_frame();
    end.next_frame();
    demand(buffer.find_first_not_of('\0') == std::string::npos, "a revoked loan was written");
  });
}

void borrowed_input_can_be_taken_back(LinkPair& pair) {
  std::string& rows = pair.callers_memory = pattern(large_part, 1);
  pair.connect();
  pair.dialer([&](LinkEnd& end) {
    end.run([&] {
      Bytes borrowed = borrow_input(memory_of(rows));
      end.link().send({.parts = {borrowed, {}, {}}});
      borrowed.give_back();
      std::ranges::fill(rows, 0);
    });
  });
  pair.acceptor([](LinkEnd& end) {
    demand(text_of(end.next_frame().parts[0]) == pattern(large_part, 1),
           "input was read after it was taken back");
  });
}

constexpr std::size_t segment_bytes = 100'000;

/// Sends a request whose part and loan are the two halves of `pages`.
void send_request_from(const ShareablePages& pages, LinkEnd& end) {
  const MutableBytes both = pages.lendable();
  std::ranges::copy(part_of(pattern(segment_bytes, 1)).span(), both.data());
  Frame request{.parts = {both.slice(0, segment_bytes)}};
  request.header.set_loan(1);
  end.lend(1, both.slice(segment_bytes, segment_bytes));
  end.send(request);
}

/// Builds the reply in the request's loan if the link provides one, as a shard does.
void answer(const Frame& request, LinkEnd& end) {
  demand(text_of(request.parts[0]) == pattern(segment_bytes, 1), "a part in a segment was changed");
  Frame reply = reply_for(1, pattern(segment_bytes, 2));
  if (!request.loan.empty()) {
    std::ranges::copy(reply.parts[0].span(), request.loan.data());
    reply.parts[0] = request.loan;
  }
  end.send(reply);
}

void segments_carry_a_request_and_its_reply(LinkPair& pair) {
  const ShareablePages pages(2 * segment_bytes, true);
  pair.connect();
  pair.dialer([&](LinkEnd& end) { send_request_from(pages, end); });
  pair.acceptor([](LinkEnd& end) { answer(end.next_frame(), end); });
  pair.dialer([&](LinkEnd& end) {
    const Bytes rows = end.next_frame().parts[0];
    demand(rows.data() == pages.lendable().data() + segment_bytes,
           "the reply did not land in its loan");
    demand(text_of(rows) == pattern(segment_bytes, 2), "the reply was changed");
  });
}

void segments_can_be_taken_back_from_a_peer_at_work(LinkPair& pair) {
  ShareablePages pages(2 * segment_bytes, true);
  Frame request;
  pair.connect();
  pair.dialer([&](LinkEnd& end) { send_request_from(pages, end); });
  pair.acceptor([&](LinkEnd& end) { request = end.next_frame(); });
  pair.dialer([&](LinkEnd& end) {
    end.run([&] {
      end.link().revoke(1);
      pages.take_back();
      std::ranges::fill(pages.own().span(), std::byte{0});
    });
  });
  pair.acceptor([&](LinkEnd& end) { answer(request, end); });
  pair.dialer([&](LinkEnd& end) {
    end.next_frame();
    demand(text_of(pages.own()).find_first_not_of('\0') == std::string::npos,
           "pages were written after they were taken back");
  });
}

void views_are_dropped_once_sent(LinkPair& pair) {
  struct Watched : Resource {
    Watched() : Resource({}) { move_to(memory); }
    std::array<std::byte, 100> memory{};
  };
  auto resource = std::make_shared<Watched>();
  const std::weak_ptr watch = resource;
  pair.connect();
  pair.dialer([&](LinkEnd& end) { end.send({.parts = {Bytes(std::move(resource)), {}, {}}}); });
  pair.acceptor([](LinkEnd& end) {
    end.next_frame();
    end.send({});
  });
  pair.dialer([&](LinkEnd& end) {
    end.next_frame();
    demand(watch.expired(), "a part was held after the peer had it");
  });
}

void closing_delivers_what_was_sent_then_breaks_the_other_end(LinkPair& pair) {
  pair.connect();
  pair.acceptor([](LinkEnd& end) {
    end.run([&] {
      end.link().send(reply_for(0, "last"));
      end.link().close();
      end.link().send({});
    });
  });
  pair.dialer([](LinkEnd& end) {
    end.await_break(Code::unreachable);
    end.send({});
    demand(end.frames_received() == 1, "the last frame was lost, or one came after it");
    demand(end.breaks_reported() == 1, "the link broke twice");
  });
  pair.acceptor([](LinkEnd& end) {
    demand(end.breaks_reported() == 0, "the end that closed was called back");
  });
}

void nobody_listening_is_not_found(LinkPair& pair) {
  pair.acceptor(&LinkEnd::stop_listening);
  pair.dial();
  pair.dialer([](LinkEnd& end) { end.await_break(Code::not_found); });
}

void a_taken_address_is_an_error(LinkPair& pair) {
  pair.dialer([&](LinkEnd& end) {
    demand(!end.listen(pair.address()).ok(), "two listeners got one address");
  });
}

void a_stranger_may_send_no_payload(LinkPair& pair) {
  pair.acceptor(&LinkEnd::trust_nobody);
  pair.dial();
  pair.dialer([](LinkEnd& end) { end.send(reply_for(0, "rows")); });
  pair.acceptor([](LinkEnd& end) {
    end.await_break(Code::protocol_error);
    demand(end.frames_received() == 0, "the frame was delivered");
  });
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
    SHARDWIRE_CHECK(many_small_frames_flow_both_ways_at_once),
    SHARDWIRE_CHECK(a_reply_lands_in_its_loan_once_and_only_if_it_fits),
    SHARDWIRE_CHECK(a_revoked_loan_is_never_written),
    SHARDWIRE_CHECK(borrowed_input_can_be_taken_back),
    SHARDWIRE_CHECK(segments_carry_a_request_and_its_reply),
    SHARDWIRE_CHECK(segments_can_be_taken_back_from_a_peer_at_work),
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
  LinkPair::run_check(broker, found->run);
  return {};
} catch (const std::exception& error) {
  return within(check, failure_from(error));
}

}  // namespace shardwire
