#include <nanobind/stl/filesystem.h>
#include <nanobind/stl/string.h>
#include <nanobind/stl/vector.h>

#include "bindings.hpp"
#include "calls.hpp"
#include "scans.hpp"

namespace shardwire::python {
namespace {

using Path = std::filesystem::path;
/// Each part's name, and the arrays whose bytes make it up.
using StateArrays = std::vector<std::pair<std::string, std::vector<Input>>>;

UserState join_state(const StateArrays& parts) {
  UserState state;
  for (const auto& [name, arrays] : parts) {
    std::size_t size = 0;
    for (const Input& array : arrays) size += array.nbytes();
    std::string& bytes = state[name];
    bytes.reserve(size);
    for (const Input& array : arrays)
      bytes.append(span_of<const char>(array).data(), array.nbytes());
  }
  return state;
}

/// Gives each part as an array of bytes, without a copy.
nb::dict export_state(UserState state) {
  nb::dict parts;
  for (auto& [name, bytes] : state) {
    auto* kept = new std::string(std::move(bytes));
    const nb::capsule owner(kept,
                            [](void* text) noexcept { delete static_cast<std::string*>(text); });
    parts[to_python(name)] =
        nb::ndarray<nb::numpy, std::uint8_t>(kept->data(), {kept->size()}, owner);
  }
  return parts;
}

nb::tuple export_names(const std::vector<std::string>& names) {
  nb::list list;
  for (const std::string& name : names) list.append(to_python(name));
  return nb::tuple(list);
}

nb::object export_loaded(Loaded loaded) {
  return nb::make_tuple(loaded.generation, nb::bytes(loaded.blob.data(), loaded.blob.size()),
                        export_names(loaded.tables), export_names(loaded.skipped),
                        export_names(loaded.tags), loaded.steps, loaded.steps_behind,
                        export_state(std::move(loaded.state)));
}

using Choice = std::optional<std::vector<std::pair<std::string, std::string>>>;

TableChoice choice_from(const Choice& pairs) {
  if (!pairs) return {};
  std::vector<TableChoice::Entry> entries;
  for (const auto& [name, saved_name] : *pairs) entries.emplace_back(name, saved_name);
  return entries;
}

// These tuples hold the options' fields, in the order of their declarations, but not `state`.
using SaveArguments = std::tuple<nb::bytes, bool, int, Seconds, Choice, bool, std::string>;
using LoadArguments =
    std::tuple<std::optional<std::uint64_t>, Seconds, Choice, bool, bool, std::string, bool>;

SaveOptions save_options(const SaveArguments& arguments) {
  const auto& [blob, incremental, keep, timeout, tables, optimizer_state, tag] = arguments;
  return {{blob.c_str(), blob.size()}, incremental,     keep, timeout_of(timeout),
          choice_from(tables),         optimizer_state, {},   tag};
}

LoadOptions load_options(const LoadArguments& arguments) {
  const auto& [generation, timeout, tables, optimizer_state, state, tag, merge] = arguments;
  return {generation, timeout_of(timeout), choice_from(tables), optimizer_state, state, tag, merge};
}

PendingCall start_save(const Owned<Worker>& self, const Path& folder,
                       const SaveArguments& arguments, const StateArrays& state) {
  const SaveOptions options = save_options(arguments);
  return PendingCall(
      [&] { return detail::Starts::save(self.get(), folder, options, join_state(state)); });
}

void save_together(const Owned<Worker>& self, const Path& folder, const SaveArguments& arguments,
                   const StateArrays& state) {
  const SaveOptions options = save_options(arguments);
  without_gil([&] {
    return detail::Starts::checkpoint(self.get(), folder, options, join_state(state));
  }).value();
}

auto start_load(const Owned<Worker>& self, const Path& folder, const LoadArguments& arguments) {
  const LoadOptions options = load_options(arguments);
  return call_with_result([&] { return detail::Starts::load(self.get(), folder, options); },
                          export_loaded);
}

nb::object load_together(const Owned<Worker>& self, const Path& folder,
                         const LoadArguments& arguments) {
  const LoadOptions options = load_options(arguments);
  std::optional<Loaded> loaded =
      without_gil([&] { return self.get().resume(folder, options); }).value();
  return loaded ? export_loaded(std::move(*loaded)) : nb::none();
}

void bind_saved_tables(nb::module_& module) {
  nb::class_<SavedTable>(module, "SavedTable")
      .def("definition", [](const SavedTable& self) { return to_python(self.definition()); })
      .def("count", &SavedTable::count)
      .def("pull",
           [](const SavedTable& self, const Input& keys, const Output& rows,
              const std::optional<Output>& found) {
             without_gil([&] {
               return self.pull(span_of<const Key>(keys), span_of<float>(rows),
                                span_of<std::uint8_t>(found));
             }).value();
           })
      .def("pull_bags",
           [](const SavedTable& self, const BagArrays& arrays, const Output& vectors) {
             const Bags bags = bags_of(arrays);
             without_gil([&] { return self.pull_bags(bags, span_of<float>(vectors)); }).value();
           })
      .def("scan", [](const SavedTable& self, Cursor& cursor, bool with_state) {
        return next_batch(self, cursor, with_state);
      });
}

template <auto change>
void change_tag(const Checkpoint& self, const std::string& tag) {
  without_gil([&] { return (self.*change)(tag); }).value();
}

}  // namespace

void bind_saves(nb::class_<Owned<Worker>>& worker) {
  worker.def("save", start_save)
      .def("checkpoint", save_together)
      .def("load", start_load)
      .def("resume", load_together)
      .def("fail_together",
           [](const Owned<Worker>& self, const std::string& call, const std::string& reason) {
             without_gil([&] {
               detail::Starts::fail_together(self.get(), call, {Code::invalid_argument, reason});
             });
           });
}

// Checkpoint readers need no threads, so they work in a forked child too.
void bind_checkpoints(nb::module_& module) {
  bind_saved_tables(module);
  nb::class_<Checkpoint>(module, "Checkpoint")
      .def_static(
          "open",
          [](const Path& folder, std::optional<std::uint64_t> generation) {
            return without_gil([&] { return Checkpoint::open(folder, generation); }).value();
          })
      .def_static("open_tag",
                  [](const Path& folder, const std::string& tag) {
                    return without_gil([&] { return Checkpoint::open_tag(folder, tag); }).value();
                  })
      .def("generation", &Checkpoint::generation)
      .def("blob",
           [](const Checkpoint& self) { return nb::bytes(self.blob().data(), self.blob().size()); })
      .def("state",
           [](const Checkpoint& self) {
             return export_state(without_gil([&] { return self.state(); }).value());
           })
      .def("tags", [](const Checkpoint& self) { return export_names(self.tags()); })
      .def("add_tag", change_tag<&Checkpoint::add_tag>)
      .def("remove_tag", change_tag<&Checkpoint::remove_tag>)
      .def("file_names",
           [](const Checkpoint& self) {
             std::vector<std::string> names;
             for (const Checkpoint::File& file : self.files())
               names.push_back(file.path.filename());
             return names;
           })
      .def("tables", [](const Checkpoint& self) { return self.tables(); })
      .def("table", [](const Checkpoint& self, const std::string& name) {
        return self.table(name).value();
      });
}

}  // namespace shardwire::python
