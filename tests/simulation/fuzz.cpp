// A libFuzzer target. The input goes to the frame decoder as a byte stream. It is also cut into
// frames, which are injected into a running job as if its nodes had sent them.
#include <shardwire/testing/harness.hpp>

#include <array>
#include <cstdlib>

#include "transport/frame_reader.hpp"

namespace shardwire {
namespace {

using namespace std::chrono_literals;

void decode(std::string_view input, bool trusted) {
  const Loans loans;
  FrameReader reader(loans, [](Frame&&) { return true; });
  if (trusted) reader.trust();
  const auto bytes = std::as_bytes(std::span(input));
  const std::size_t cut = bytes.size() / 3;
  for (const auto piece : {bytes.first(cut), bytes.subspan(cut)}) {
    if (!reader.feed(piece).ok()) return;
  }
}

/// Consumes a length byte and up to that many bytes from `input`, and returns those bytes.
std::string take_piece(std::string_view& input) {
  if (input.empty()) return {};
  const std::string_view piece = input.substr(1, static_cast<unsigned char>(input.front()));
  input.remove_prefix(1 + piece.size());
  return std::string(piece);
}

void inject_into_job(std::string_view input) {
  struct Route {
    const char* from;
    const char* to;
    std::uint64_t stream;
    std::uint64_t next_sequence;  // For a reply, the sequence number of a pending request.
  };
  std::array routes{Route{"worker 0", "server 0", 16, 2}, Route{"worker 0", "server 0", 0, 2},
                    Route{"worker 0", "scheduler", 0, 3}, Route{"worker 1", "scheduler", 1, 1},
                    Route{"server 0", "scheduler", 0, 2}, Route{"scheduler", "server 0", 0, 2},
                    Route{"scheduler", "worker 0", 0, 1}, Route{"scheduler", "worker 0", 1, 1},
                    Route{"server 0", "worker 0", 16, 1}};
  Harness job({.workers = 2, .settings = {.partitions = 4, .timeout = 3s}});
  const Table table = job.worker(0).table({.name = "t", .dim = 2, .optimizer = Adam{}}).value();
  std::array<float, 4> rows{};
  std::array<std::uint8_t, 2> found{};
  const std::array open{table.pull(std::array<Key, 2>{1, 1}, rows, {.found = found}),
                        job.worker(0).barrier("b")};
  job.expect("worker 0", "scheduler");

  for (int frames = 0; frames < 8 && !input.empty(); ++frames) {
    Route& route = routes[static_cast<unsigned char>(input.front()) % routes.size()];
    input.remove_prefix(1);
    wire::Header header;
    if (!header.ParseFromString(take_piece(input))) break;
    // Without a valid stream and sequence number, few inputs would get past the delivery layer.
    if (header.stream() == 0) header.set_stream(route.stream);
    if (header.sequence() == 0) header.set_sequence(route.next_sequence++);
    try {
      job.inject(route.from, route.to, header, {take_piece(input), take_piece(input)});
    } catch (const Error&) {  // An earlier frame has closed that link.
      continue;
    }
  }
  if (!job.run_until([&] { return open[0].ready() && open[1].ready(); }, 4s)) std::abort();
}

}  // namespace
}  // namespace shardwire

// NOLINTNEXTLINE(readability-identifier-naming): libFuzzer's name.
extern "C" int LLVMFuzzerTestOneInput(const char* data, std::size_t size) {
  shardwire::decode({data, size}, false);
  shardwire::decode({data, size}, true);
  shardwire::inject_into_job({data, size});
  return 0;
}
