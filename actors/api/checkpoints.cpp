// The worker's calls that the scheduler carries out as tasks.
#include <shardwire/starts.hpp>

#include "actors/worker/session.hpp"
#include "storage/checkpoint/folder.hpp"

namespace shardwire {
namespace {

/// A call that runs as a scheduler task, and cancels the task if it is cancelled or times out.
class TaskCall final : public ControlCall {
 public:
  using ControlCall::ControlCall;

  bool has_effects() const override { return true; }
};

/// Stores `folder` in `name` as an absolute path, since a server has its own working directory.
Status make_absolute(const std::filesystem::path& folder, std::string& name) {
  if (folder.empty() || folder.native().size() > PATH_MAX ||
      folder.native().find('\0') != std::string::npos) {
    return {Code::invalid_argument, "the path is not a valid name of a folder"};
  }
  std::error_code error;
  name = std::filesystem::absolute(folder, error);
  return error ? system_failure("cannot find the working directory", error.value()) : Status();
}

std::string subject_of(std::string_view verb, const std::filesystem::path& folder) {
  return fmt::format("{} {:?}", verb, folder.native().substr(0, PATH_MAX));
}

}  // namespace

Rpc Worker::save(const std::filesystem::path& folder, const SaveOptions& options) const {
  const auto call = std::make_shared<TaskCall>(
      session_, Call::Kind::save, subject_of("save to", folder), CallOptions{options.timeout});
  call->label = {"save"};
  if (options.blob.size() > max_blob_bytes) {
    return session_->submit(
        call, failure(Code::invalid_argument, "a blob may have {} bytes, not {}", max_blob_bytes,
                      options.blob.size()));
  }
  if (options.keep < 1 || options.keep > max_kept_generations) {
    return session_->submit(call, failure(Code::invalid_argument, "keep is {}, but must be 1 to {}",
                                          options.keep, max_kept_generations));
  }
  wire::Header request;
  wire::Save& save = *request.mutable_save();
  save.set_task(session_->next_task());
  save.set_blob(options.blob);
  save.set_incremental(options.incremental);
  save.set_keep(options.keep);
  Status status = make_absolute(folder, *save.mutable_folder());
  call->ask_scheduler(request);
  return session_->submit(call, std::move(status));
}

detail::Started<Loaded> detail::Starts::load(const Worker& worker,
                                             const std::filesystem::path& folder,
                                             const LoadOptions& options) {
  const auto call =
      std::make_shared<TaskCall>(worker.session_, Call::Kind::after_writes,
                                 subject_of("load from", folder), CallOptions{options.timeout});
  call->label = {"load"};
  wire::Header request;
  wire::Load& load = *request.mutable_load();
  load.set_task(worker.session_->next_task());
  if (options.generation) load.set_generation(*options.generation);
  Status status = make_absolute(folder, *load.mutable_folder());
  call->ask_scheduler(request);
  return {worker.session_->submit_blocking(call, std::move(status)), [call] {
            const wire::Generation& loaded = call->replies().front().generation();
            return Loaded{loaded.number(), loaded.blob()};
          }};
}

Result<Loaded> Worker::load(const std::filesystem::path& folder, const LoadOptions& options) const {
  return detail::Starts::load(*this, folder, options).wait();
}

Status Worker::accept_loss(CallOptions options) const {
  const auto call =
      std::make_shared<TaskCall>(session_, Call::Kind::after_writes, "accept_loss", options);
  wire::Header request;
  request.set_accept_loss(session_->next_task());
  call->ask_scheduler(request);
  return session_->run(call);
}

}  // namespace shardwire
