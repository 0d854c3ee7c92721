#include "relay.hpp"

#include <fcntl.h>
#include <poll.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <cerrno>
#include <climits>
#include <utility>

namespace shardwire::command {
namespace {

// The capacity of a pipe. A longer line is forwarded in pieces.
constexpr std::size_t max_line_bytes = 65'536;

}  // namespace

void Relay::add(int pipe, int to, std::string prefix) {
  fcntl(pipe, F_SETFL, O_NONBLOCK);
  sources_.push_back({pipe, to, std::move(prefix)});
}

void Relay::queue_message(const std::string& line) {
  backlog_.push_back({STDERR_FILENO, line + '\n'});
}

bool Relay::pump(int other) {
  std::vector<pollfd> watched{{other, POLLIN, 0}};
  const bool writing = has_backlog();
  if (writing) {
    watched.push_back({backlog_.front().to, POLLOUT, 0});
  } else {
    for (const Source& source : sources_) watched.push_back({source.pipe, POLLIN, 0});
  }
  if (poll(watched.data(), watched.size(), poll_timeout.count()) <= 0) return false;
  for (std::size_t i = 1; i < watched.size(); ++i) {
    if (watched[i].revents != 0) writing ? write_some() : read_from(sources_[i - 1]);
  }
  std::erase_if(sources_, [](const Source& source) { return source.pipe < 0; });
  return watched[0].revents != 0;
}

void Relay::close_pipes() {
  // A process that escaped the kill may still hold a pipe open, so do not wait for end of file.
  for (Source& source : std::exchange(sources_, {})) {
    for (int reads = 0; reads < 2 && source.pipe >= 0; ++reads) read_from(source);
    if (source.pipe >= 0) close(source.pipe);
  }
}

// Closes the pipe if the read returns no data.
void Relay::read_from(Source& source) {
  std::array<char, max_line_bytes> bytes;
  const ssize_t got = read(source.pipe, bytes.data(), bytes.size());
  std::string& text = source.unfinished;
  if (got > 0) text.append(bytes.data(), got);

  std::string lines;
  std::size_t start = 0;
  // A carriage return ends a line too, so that progress bars keep moving.
  for (std::size_t end = 0; (end = text.find_first_of("\r\n", start)) != std::string::npos;) {
    if (text.compare(end, 2, "\r\n") == 0) ++end;
    lines += source.prefix + text.substr(start, end + 1 - start);
    start = end + 1;
  }
  text.erase(0, start);
  if (!text.empty() && (got <= 0 || text.size() >= max_line_bytes)) {
    lines += source.prefix + std::exchange(text, {}) + '\n';
  }
  if (!lines.empty()) backlog_.push_back({source.to, std::move(lines)});
  if (got <= 0) close(std::exchange(source.pipe, -1));
}

// A pipe that polls as writable accepts PIPE_BUF bytes without blocking.
void Relay::write_some() {
  auto& [to, bytes] = backlog_.front();
  const ssize_t wrote = write(to, bytes.data(), std::min<std::size_t>(bytes.size(), PIPE_BUF));
  if (wrote < 0 && (errno == EAGAIN || errno == EINTR)) return;
  bytes.erase(0, wrote < 0 ? bytes.size() : wrote);
  if (bytes.empty()) backlog_.pop_front();
}

}  // namespace shardwire::command
