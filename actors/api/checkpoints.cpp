// The worker's calls that the scheduler carries out as tasks.
#include <shardwire/starts.hpp>

#include <set>

#include "actors/api/all_workers.hpp"
#include "actors/call/task_call.hpp"
#include "actors/worker/session.hpp"
#include "storage/checkpoint/folder.hpp"
#include "storage/checkpoint/state_file.hpp"

namespace shardwire {
namespace {

// The functions that build requests throw `Error` for an invalid argument.

/// Several tables may be loaded from one saved table, but not saved as one.
wire::TableChoice choice_of(const std::vector<TableChoice::Entry>& entries, bool is_for_save) {
  if (entries.size() > max_tables)
    fail(Code::invalid_argument, "`tables` may list {} tables, not {}", max_tables, entries.size());
  wire::TableChoice choice;
  std::set<std::string_view> names;
  std::set<std::string_view> saved_names;
  for (const auto& [name, saved_name] : entries) {
    validate_name("table", name).value();
    validate_name("table", saved_name).value();
    if (!names.insert(name).second)
      fail(Code::invalid_argument, "table {:?} is listed twice", name);
    if (is_for_save && !saved_names.insert(saved_name).second)
      fail(Code::invalid_argument, "two tables would be saved as {:?}", saved_name);
    wire::TableChoice::Entry& entry = *choice.add_entries();
    entry.set_name(name);
    entry.set_saved_name(saved_name);
  }
  return choice;
}

/// Sets the fields that `wire::Save` and `wire::Load` have in common.
void set_shared_fields(auto& request, const std::filesystem::path& folder, const auto& options,
                       bool is_for_save) {
  request.set_folder(resolve_folder(folder).native());
  if (const auto& entries = options.tables.entries())
    *request.mutable_tables() = choice_of(*entries, is_for_save);
  request.set_omits_optimizer_state(!options.optimizer_state);
  if (!options.tag.empty()) validate_name("tag", options.tag).value();
  request.set_tag(options.tag);
}

wire::Save save_request(const std::filesystem::path& folder, const SaveOptions& options,
                        const UserState& state) {
  if (options.blob.size() > max_blob_bytes)
    fail(Code::invalid_argument, "a blob may have {} bytes, not {}; save larger data as `state`",
         max_blob_bytes, options.blob.size());
  if (options.keep < 1 || options.keep > max_kept_generations)
    fail(Code::invalid_argument, "keep is {}, but must be 1 to {}", options.keep,
         max_kept_generations);
  if (state.size() > max_state_parts)
    fail(Code::invalid_argument, "the state may have {} parts, not {}", max_state_parts,
         state.size());
  wire::Save save;
  set_shared_fields(save, folder, options, true);
  save.set_blob(options.blob);
  save.set_incremental(options.incremental);
  save.set_keep(options.keep);
  for (const auto& [name, bytes] : state) {
    validate_name("state part", name).value();
    wire::Generation::State::Part& part = *save.add_state();
    part.set_name(name);
    part.set_size(bytes.size());
  }
  return save;
}

wire::Load load_request(const std::filesystem::path& folder, const LoadOptions& options) {
  if (options.generation && !options.tag.empty())
    fail(Code::invalid_argument, "give a generation or a tag, not both");
  wire::Load load;
  set_shared_fields(load, folder, options, false);
  if (options.generation) load.set_generation(*options.generation);
  load.set_merges(options.merge);
  load.set_wants_state(options.state);
  return load;
}

std::string subject_of(std::string_view verb, const std::filesystem::path& folder) {
  return fmt::format("{} {:?}", verb, folder.native().substr(0, PATH_MAX));
}

std::pair<Rpc, std::shared_ptr<TaskCall>> start_load(const std::shared_ptr<Session>& session,
                                                     const std::filesystem::path& folder,
                                                     const LoadOptions& options,
                                                     bool allows_empty_folder) {
  const auto call =
      std::make_shared<TaskCall>(session, Call::Kind::after_writes, subject_of("load from", folder),
                                 CallOptions{options.timeout});
  call->label = {"load"};
  Status checked = status_of_running([&] {
    wire::Load& load = *call->request.mutable_load() = load_request(folder, options);
    load.set_allows_empty_folder(allows_empty_folder);
  });
  return {session->submit_blocking(call, std::move(checked)), call};
}

Loaded loaded_from(const wire::LoadResult& result, UserState state) {
  if (result.state().empty()) state.clear();  // An earlier attempt may have fetched another's.
  const auto list = [](const auto& names) { return std::vector(names.begin(), names.end()); };
  return {result.generation(), result.blob(),       list(result.tables()), list(result.skipped()),
          std::move(state),    list(result.tags()), result.steps(),        result.lag()};
}

}  // namespace

Rpc detail::Starts::save(const Worker& worker, const std::filesystem::path& folder,
                         const SaveOptions& options, UserState state) {
  const auto call =
      std::make_shared<TaskCall>(worker.session_, Call::Kind::save, subject_of("save to", folder),
                                 CallOptions{options.timeout});
  call->label = {"save"};
  worker.session_->warn_if_never_stepped();
  *call->state = std::move(state);
  return worker.session_->submit(call, status_of_running([&] {
                                   *call->request.mutable_save() =
                                       save_request(folder, options, *call->state);
                                 }));
}

Rpc Worker::save(const std::filesystem::path& folder, const SaveOptions& options) const {
  return detail::Starts::save(*this, folder, options, options.state);
}

detail::Started<Loaded> detail::Starts::load(const Worker& worker,
                                             const std::filesystem::path& folder,
                                             const LoadOptions& options) {
  auto [rpc, call] = start_load(worker.session_, folder, options, false);
  return {std::move(rpc), [call] {
            return loaded_from(call->replies().front().load_result(),
                               std::exchange(*call->state, {}));
          }};
}

Result<Loaded> Worker::load(const std::filesystem::path& folder, const LoadOptions& options) const {
  return detail::Starts::load(*this, folder, options).wait();
}

Status detail::Starts::checkpoint(const Worker& worker, const std::filesystem::path& folder,
                                  const SaveOptions& options, UserState state) {
  return status_of_running([&] {
    AllWorkers all(worker, "checkpoint", {options.timeout});
    all.barrier(worker.flush({options.timeout}).wait());
    all.run_on_leader([&] { save(worker, folder, options, std::move(state)).wait().value(); });
  });
}

Status Worker::checkpoint(const std::filesystem::path& folder, const SaveOptions& options) const {
  const bool leads = size() <= 1 || rank() == 0;
  return detail::Starts::checkpoint(*this, folder, options, leads ? options.state : UserState());
}

Result<std::optional<Loaded>> Worker::resume(const std::filesystem::path& folder,
                                             const LoadOptions& options) const try {
  AllWorkers all(*this, "resume", {options.timeout});
  // Earlier writes may have failed with the server whose loss this call is to repair.
  if (const Status earlier = flush({options.timeout}).wait(); !earlier.ok()) {
    if (earlier.code() == Code::cancelled || earlier.code() == Code::closed) return earlier;
    session_->log().warn("resuming after a failed call: {}", to_string(earlier));
  }
  all.barrier({});
  std::string serialized;
  UserState state;
  all.run_on_leader([&] {
    const auto [rpc, call] = start_load(session_, folder, options, !options.generation);
    rpc.wait().value();
    serialized = call->replies().front().load_result().SerializeAsString();
    state = std::move(*call->state);
  });
  all.share(serialized);
  wire::LoadResult result;
  if (!result.ParseFromString(serialized) || result.generation() == 0) {
    if (session_->roster().has_team() && steps() != 0 && rank() == 0)
      session_->log().warn(
          "{:?} has no checkpoint, but this team's tables have taken {} steps, and keep them. To "
          "resume exactly from the start, make a checkpoint before the first step",
          folder.native(), steps());
    return {std::nullopt};
  }
  for (const wire::Generation::State::Part& part : result.state()) all.share(state[part.name()]);
  return {loaded_from(result, std::move(state))};
} catch (const std::exception& error) {
  return failure_from(error);
}

void detail::Starts::fail_together(const Worker& worker, std::string_view call,
                                   const Status& cause) {
  std::ignore = status_of_running([&] { AllWorkers(worker, call, {}).barrier(cause); });
}

Status Worker::accept_loss(CallOptions options) const {
  const auto call =
      std::make_shared<TaskCall>(session_, Call::Kind::after_writes, "accept_loss", options);
  call->request.set_accept_loss(0);
  return session_->run(call);
}

}  // namespace shardwire
