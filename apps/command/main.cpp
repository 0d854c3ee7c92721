#include <shardwire/shardwire.hpp>

#include <CLI/CLI.hpp>
#include <fmt/core.h>
#include <sys/resource.h>

#include <algorithm>
#include <cstdlib>
#include <system_error>

#include "../bench/bench.hpp"
#include "commands.hpp"
#include "launched_scheduler.hpp"

namespace sw = shardwire;

namespace {

constexpr int usage_error = 2;

/// Adds a flag for each setting. The flag sets the environment variable, which children inherit.
void add_settings(CLI::App& command, std::initializer_list<std::string> names) {
  for (const std::string& name : names) {
    const sw::SettingInfo info = sw::describe_setting(name).value();
    const auto take = [name, info](const std::string& text) {
      if (const sw::Status status = sw::Settings().set(name, text); !status.ok()) {
        throw CLI::ValidationError("--" + status.message());
      }
      setenv(info.variable.c_str(), text.c_str(), 1);
    };
    const std::string help = fmt::format("{} [{}]", info.help, info.variable);
    if (info.default_text == "false") {
      command.add_flag_callback("--" + name, [take] { take("true"); }, help);
    } else {
      command.add_option_function<std::string>("--" + name, take, help)
          ->type_name("VALUE")
          ->default_str(info.default_text);
    }
  }
}

/// The usual soft limit of 1,024 is too low for hundreds of workers. Children inherit the new one.
void raise_descriptor_limit() {
  // A container's hard limit may be a billion, and some programs close every possible descriptor.
  constexpr rlim_t plenty = 1U << 20U;
  rlimit limit{};
  if (getrlimit(RLIMIT_NOFILE, &limit) != 0) return;
  limit.rlim_cur = std::max(limit.rlim_cur, std::min(limit.rlim_max, plenty));
  setrlimit(RLIMIT_NOFILE, &limit);
}

int drain_server(int rank) {
  sw::drain(rank).value();
  return 0;
}

int save_cluster(const std::string& folder) {
  sw::detail::save_cluster(folder);
  if (!folder.empty()) fmt::print("saved in {}/automatic\n", folder);
  return 0;
}

int stop_cluster(bool saves) {
  sw::detail::stop_cluster(saves);
  return 0;
}

int run(int argc, char** argv) {
  CLI::App app("Shardwire: sharded embedding tables and collectives for distributed training",
               "shardwire");
  app.set_version_flag("--version", SHARDWIRE_VERSION);
  app.require_subcommand(0, 1);

  int servers = 1;
  int workers = 1;
  int restarts = 0;
  std::string server_program;
  std::vector<std::string> program;
  CLI::App& run = *app.add_subcommand("run", "Run a program as a job's workers, on this host");
  run.add_option("--servers", servers, "How many servers to start")
      ->check(CLI::Range(0, 256))
      ->envname("SHARDWIRE_SERVERS")
      ->capture_default_str();
  run.add_option("--workers", workers, "How many copies of the program to start")
      ->check(CLI::Range(1, 256))
      ->envname("SHARDWIRE_WORKERS")
      ->capture_default_str();
  run.add_option("--server-program", server_program, "A custom program to run as each server");
  run.add_option("--restarts", restarts,
                 "How many times in all to start a dead server or scheduler again")
      ->check(CLI::NonNegativeNumber)
      ->capture_default_str();
  add_settings(run, {"replicas",        "failover-after", "shards",
                     "partitions",      "data-dir",       "memory-limit",
                     "transport",       "rdma-device",    "rdma-traffic-class",
                     "timeout",         "dead-after",     "chunk-bytes",
                     "in-flight-bytes", "wire",           "log-level",
                     "metrics",         "metrics-cert",   "metrics-key",
                     "insecure",        "encrypt",        "timeline"});
  run.add_option("program", program, "The program and its arguments, after --")->required();
  run.positionals_at_end();

  CLI::App& scheduler = *app.add_subcommand("scheduler", "Run a job's scheduler");
  add_settings(scheduler, {"listen", "servers", "workers", "replicas", "partitions", "dead-after",
                           "failover-after", "metrics", "metrics-cert", "metrics-key", "state-dir",
                           "save-to", "save-every", "save-every-steps", "save-keep", "timeout"});
  std::string report;
  scheduler.add_option("--report", report)->group("");  // Only for `shardwire run`.
  CLI::App& server = *app.add_subcommand("server", "Run a server, which holds shards");
  add_settings(server, {"scheduler", "shards", "data-dir", "memory-limit", "listen", "advertise",
                        "rank", "timeout", "transport", "chunk-bytes", "add"});
  bool drains_on_term = false;
  server
      .add_flag("--drain-on-term", drains_on_term,
                "On SIGTERM, hand the rows to the other servers before exiting")
      ->envname("SHARDWIRE_DRAIN_ON_TERM");
  int drained_rank = 0;
  CLI::App& drain = *app.add_subcommand("drain", "Hand a server's rows to the others, and stop it");
  drain.add_option("rank", drained_rank, "The server's rank")
      ->check(CLI::NonNegativeNumber)
      ->required();
  std::string save_folder;
  CLI::App& save = *app.add_subcommand("save", "Make an automatic checkpoint of a running job now");
  save.add_option("folder", save_folder,
                  "A folder or an s3:// URL, if not the scheduler's --save-to. The files go to its "
                  "subfolder `automatic`");
  bool skips_save = false;
  CLI::App& stop =
      *app.add_subcommand("stop", "Stop a running job, after a last save if it has --save-to");
  stop.add_flag("--no-save", skips_save, "Do not save first");
  for (CLI::App* request : {&drain, &save, &stop})
    add_settings(*request, {"scheduler", "token", "encrypt", "timeout"});
  for (CLI::App* node : {&scheduler, &server}) {
    add_settings(*node, {"token", "read-token", "encrypt", "insecure", "rdma-device",
                         "rdma-traffic-class", "log-level", "probes"});
  }

  sw::bench::Options bench_options;
  CLI::App& bench = *app.add_subcommand("bench", "Benchmark table calls against a bare socket");
  sw::bench::add_flags(bench, bench_options);
  add_settings(bench, {"chunk-bytes", "rdma-device", "rdma-traffic-class"});

  sw::command::TopOptions view;
  CLI::App& top = *app.add_subcommand("top", "Watch a job that was started with --metrics");
  top.add_option("address", view.address,
                 "HOST:PORT or https://HOST:PORT of the job's metrics endpoint")
      ->envname("SHARDWIRE_METRICS")
      ->required();
  top.add_option("--interval", view.interval_seconds, "Seconds between updates")
      ->check(CLI::Range(0.01, 3600.0))
      ->capture_default_str();
  top.add_flag("--once", view.once, "Print one update and exit");
  top.add_flag("--json", view.json, "Print each update as a line of JSON");

  CLI::App& doctor = *app.add_subcommand("doctor", "Check which transports work on this host");
  add_settings(doctor, {"transport", "rdma-device", "rdma-traffic-class"});

  sw::command::GenerationChoice choice;
  bool quick = false;
  bool removes_tag = false;
  std::string table;
  std::string tag;
  std::string output;
  CLI::App& inspect = *app.add_subcommand("inspect", "Describe and verify a checkpoint");
  CLI::App& exporter =
      *app.add_subcommand("export", "Write a checkpoint's table for NumPy or PyTorch");
  CLI::App& tagger = *app.add_subcommand("tag", "Name a generation, and keep it from being pruned");
  for (CLI::App* reader : {&inspect, &exporter, &tagger}) {
    reader->add_option("folder", choice.folder, "The checkpoint's folder")->required();
    CLI::Option* number =
        reader
            ->add_option("--generation", choice.generation,
                         reader == &inspect ? "Show only this generation" : "Default: the newest")
            ->check(CLI::PositiveNumber);
    number->excludes(
        reader == &tagger
            ? reader->add_flag("--remove", removes_tag, "Remove the tag instead")
            : reader->add_option("--tag", choice.tag, "Choose the generation by its tag"));
  }
  tagger.add_option("name", tag, "The tag, such as best")->required();
  inspect.add_flag("--quick", quick, "Do not read the rows to verify their checksums");
  exporter.add_option("table", table, "The table's name")->required();
  exporter
      .add_option("output", output, "X.safetensors, or X.npy to write X.keys.npy and X.rows.npy")
      ->required();

  try {
    app.parse(argc, argv);
  } catch (const CLI::ParseError& error) {
    return app.exit(error) == 0 ? 0 : usage_error;
  }
  if (!doctor.parsed()) raise_descriptor_limit();  // `doctor` reports the original limit.
  if (run.parsed()) return sw::command::launch(servers, workers, restarts, program, server_program);
  if (!report.empty()) return sw::command::serve_for_launcher(report);
  if (scheduler.parsed()) return sw::command::serve(sw::Role::scheduler, false);
  if (server.parsed()) return sw::command::serve(sw::Role::server, drains_on_term);
  if (drain.parsed()) return drain_server(drained_rank);
  if (save.parsed()) return save_cluster(save_folder);
  if (stop.parsed()) return stop_cluster(!skips_save);
  if (top.parsed()) return sw::command::top(view);
  if (doctor.parsed()) return sw::command::doctor();
  if (inspect.parsed()) return sw::command::inspect(choice, !quick);
  if (tagger.parsed()) return sw::command::tag(choice, tag, removes_tag);
  if (exporter.parsed()) return sw::command::export_table(choice, table, output);
  if (bench.parsed()) {
    sw::bench::run(bench_options);
    return 0;
  }
  fmt::print(stderr, "{}", app.help());
  return usage_error;
}

}  // namespace

int main(int argc, char** argv) try {
  return run(argc, argv);
} catch (const std::exception& error) {
  const auto* cause = dynamic_cast<const std::system_error*>(&error);
  const bool lacks_descriptors =
      cause != nullptr && cause->code() == std::errc::too_many_files_open;
  std::fprintf(stderr, "shardwire: %s%s\n", error.what(),
               lacks_descriptors ? "; raise `ulimit -n`" : "");
  return 1;
}
