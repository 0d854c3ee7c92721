#include <shardwire/checkpoint.hpp>
#include <shardwire/elements.hpp>

#include <fmt/format.h>
#include <nlohmann/json.hpp>

#include <algorithm>
#include <fstream>

#include "commands.hpp"

namespace shardwire::command {
namespace {

namespace fs = std::filesystem;

constexpr std::size_t max_floats_per_pull = std::size_t{1} << 20U;

/// Writes to a temporary file, which `commit` renames to the final path.
class AtomicFile {
 public:
  explicit AtomicFile(fs::path path)
      : path_(std::move(path)),
        temporary_(path_.native() + ".draft"),
        out_(temporary_, std::ios::binary) {
    check();
  }
  AtomicFile(const AtomicFile&) = delete;
  AtomicFile& operator=(const AtomicFile&) = delete;
  ~AtomicFile() {
    std::error_code ignored;
    fs::remove(temporary_, ignored);
  }

  template <class T>
  void write(std::span<const T> values) {
    out_.write(reinterpret_cast<const char*>(values.data()),
               static_cast<std::streamsize>(values.size_bytes()));
    check();
  }

  void commit() {
    out_.close();
    check();
    check(std::rename(temporary_.c_str(), path_.c_str()) == 0);
    fmt::print("wrote {:?}\n", path_.native());
  }

 private:
  /// Throws with `errno` unless `ok` and the stream has not failed.
  void check(bool ok = true) const {
    if (ok && out_) return;
    const int error = errno;
    throw std::system_error(error, std::system_category(),
                            fmt::format("cannot write {:?}", path_.native()));
  }

  fs::path path_;
  fs::path temporary_;
  std::ofstream out_;
};

std::vector<Key> sorted_keys(const SavedTable& table) {
  std::vector<Key> keys;
  for (Cursor cursor; !cursor.done();) {
    const View<const Key> more = table.scan(cursor).value().keys;
    keys.insert(keys.end(), more.data(), more.data() + more.size());
  }
  std::ranges::sort(keys);
  return keys;
}

template <class Half>
void write_halves(AtomicFile& file, std::span<const float> rows) {
  file.write<Half>(std::vector<Half>(rows.begin(), rows.end()));
}

/// `dtype` is the table's or float32, so no value changes.
void write_rows(AtomicFile& file, const SavedTable& table, std::span<const Key> keys, Dtype dtype) {
  const std::size_t dim = table.definition().dim;
  std::vector<float> rows;
  while (!keys.empty()) {
    const std::span batch = keys.first(std::min(keys.size(), max_floats_per_pull / dim));
    rows.resize(batch.size() * dim);
    table.pull(batch, rows).value();
    if (dtype == Dtype::float32) file.write<float>(rows);
    if (dtype == Dtype::bf16) write_halves<BFloat16>(file, rows);
    if (dtype == Dtype::fp16) write_halves<Float16>(file, rows);
    keys = keys.subspan(batch.size());
  }
}

/// Writes `magic`, the header's length and the header, padded so that the data is 64-byte aligned.
template <class Length>
void write_header(AtomicFile& file, std::string_view magic, std::string header,
                  std::string_view end) {
  header.append(63 - ((magic.size() + sizeof(Length) + header.size() + end.size() - 1) % 64), ' ');
  header += end;
  const auto length = static_cast<Length>(header.size());
  file.write<char>(magic);
  file.write<Length>({&length, 1});
  file.write<char>(header);
}

void write_safetensors(const fs::path& output, const SavedTable& table, std::span<const Key> keys) {
  const std::size_t dim = table.definition().dim;
  const Dtype dtype = table.definition().dtype;
  constexpr std::array dtype_names{"F32", "BF16", "F16"};
  const std::size_t end =
      keys.size_bytes() + (keys.size() * dim * (dtype == Dtype::float32 ? 4 : 2));
  const nlohmann::json header{
      {"__metadata__", {{"table", table.definition().name}}},
      {"keys",
       {{"dtype", "U64"}, {"shape", {keys.size()}}, {"data_offsets", {0, keys.size_bytes()}}}},
      {"rows",
       {{"dtype", dtype_names.at(static_cast<std::size_t>(dtype))},
        {"shape", {keys.size(), dim}},
        {"data_offsets", {keys.size_bytes(), end}}}}};
  AtomicFile file(output);
  write_header<std::uint64_t>(
      file, "", header.dump(-1, ' ', false, nlohmann::json::error_handler_t::replace), "");
  file.write(keys);
  write_rows(file, table, keys, dtype);
  file.commit();
}

void write_npy(fs::path output, const SavedTable& table, std::span<const Key> keys) {
  const auto begin = [](AtomicFile& file, std::string_view type, const std::string& shape) {
    write_header<std::uint16_t>(
        file, {"\x93NUMPY\1\0", 8},
        fmt::format("{{'descr': '{}', 'fortran_order': False, 'shape': ({})}}", type, shape), "\n");
  };
  output.replace_extension();
  AtomicFile key_file(output.native() + ".keys.npy");
  begin(key_file, "<u8", fmt::format("{},", keys.size()));
  key_file.write(keys);
  AtomicFile row_file(output.native() + ".rows.npy");
  const bool is_fp16 = table.definition().dtype == Dtype::fp16;  // NumPy has no bf16.
  begin(row_file, is_fp16 ? "<f2" : "<f4",
        fmt::format("{}, {}", keys.size(), table.definition().dim));
  write_rows(row_file, table, keys, is_fp16 ? Dtype::fp16 : Dtype::float32);
  row_file.commit();
  key_file.commit();
}

}  // namespace

int export_table(const GenerationChoice& choice, const std::string& name, const fs::path& output) {
  const bool as_npy = output.extension() == ".npy";
  if (!as_npy && output.extension() != ".safetensors")
    throw std::runtime_error(fmt::format("{:?} must end in .safetensors or .npy", output.native()));
  const SavedTable table = choice.open().table(name).value();
  const std::vector<Key> keys = sorted_keys(table);
  as_npy ? write_npy(output, table, keys) : write_safetensors(output, table, keys);
  return 0;
}

}  // namespace shardwire::command
