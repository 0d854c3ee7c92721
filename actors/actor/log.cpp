#include "actors/actor/log.hpp"

#include <spdlog/logger.h>
#include <spdlog/sinks/stdout_sinks.h>

#include <array>

namespace shardwire {

// Keeps the default logger out of spdlog's registry, which belongs to the host program.
Log::Log(std::shared_ptr<spdlog::logger> logger, const std::string& level)
    : logger_(std::move(logger)) {
  if (logger_) return;
  logger_ = std::make_shared<spdlog::logger>("shardwire",
                                             std::make_shared<spdlog::sinks::stderr_sink_mt>());
  logger_->set_pattern("%T.%e %n %l: %v");
  logger_->set_level(spdlog::level::from_str(level));
}

bool Log::shows_info() const { return logger_->should_log(spdlog::level::info); }

void Log::write(Level level, const std::string& text) const {
  constexpr std::array levels{spdlog::level::info, spdlog::level::warn, spdlog::level::err};
  logger_->log(levels.at(static_cast<std::size_t>(level)), spdlog::string_view_t(text));
}

}  // namespace shardwire
