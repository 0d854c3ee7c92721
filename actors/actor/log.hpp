#pragma once

#include <fmt/core.h>

#include <memory>
#include <string>

namespace spdlog {
class logger;
}

namespace shardwire {

/// All of the library's output goes through this class. Thread-safe.
class Log {
 public:
  /// If `logger` is null, writes to standard error at `level`, a value of the log-level setting.
  Log(std::shared_ptr<spdlog::logger> logger, const std::string& level);

  bool shows_info() const;

  template <class... Args>
  void info(fmt::format_string<Args...> format, Args&&... args) const {
    write(Level::info, fmt::format(format, std::forward<Args>(args)...));
  }
  template <class... Args>
  void warn(fmt::format_string<Args...> format, Args&&... args) const {
    write(Level::warn, fmt::format(format, std::forward<Args>(args)...));
  }
  template <class... Args>
  void error(fmt::format_string<Args...> format, Args&&... args) const {
    write(Level::error, fmt::format(format, std::forward<Args>(args)...));
  }

 private:
  enum class Level : std::uint8_t { info, warn, error };

  void write(Level level, const std::string& text) const;

  std::shared_ptr<spdlog::logger> logger_;
};

}  // namespace shardwire
