// Hashes text ids in each of the layouts that users hold them in. Every function fills `out`, which
// has one key for each text.
#include <shardwire/keys.hpp>

#include <fmt/core.h>

#include "arguments.hpp"
#include "bindings.hpp"

namespace shardwire::python {
namespace {

Key key_of_object(PyObject* text, std::size_t index) {
  if (PyBytes_Check(text) != 0)
    return key_of({PyBytes_AS_STRING(text), static_cast<std::size_t>(PyBytes_GET_SIZE(text))});
  if (PyUnicode_Check(text) == 0) {
    throw nb::type_error(fmt::format("texts must be str or bytes, but number {} is {}", index,
                                     nb::repr(text).c_str())
                             .c_str());
  }
  Py_ssize_t size = 0;
  const char* bytes = PyUnicode_AsUTF8AndSize(text, &size);
  if (bytes == nullptr) throw nb::python_error();
  return key_of({bytes, static_cast<std::size_t>(size)});
}

void hash_list(const nb::list& texts, const Output& out) {
  constexpr std::size_t prefetch_distance = 16;
  const std::span<Key> keys = span_of<Key>(out);
  if (texts.size() != keys.size()) throw nb::value_error("the list of texts has changed meanwhile");
  const std::span<PyObject*> items(PySequence_Fast_ITEMS(texts.ptr()), keys.size());
  for (std::size_t i = 0; i < keys.size(); ++i) {
    if (i + prefetch_distance < keys.size()) __builtin_prefetch(items[i + prefetch_distance]);
    keys[i] = key_of_object(items[i], i);
  }
}

/// NumPy's `U` type: each text is the same number of code points, padded with zeros.
void hash_code_points(const Input& texts, const Output& out) {
  const std::span<Key> keys = span_of<Key>(out);
  const auto all = span_of<const std::uint32_t>(texts);
  std::string ascii(all.size() / std::max<std::size_t>(keys.size(), 1), 0);
  for (std::size_t i = 0; i < keys.size(); ++i) {
    auto points = all.subspan(i * ascii.size(), ascii.size());
    while (!points.empty() && points.back() == 0) points = points.first(points.size() - 1);
    std::uint32_t all_bits = 0;
    for (std::size_t at = 0; at < points.size(); ++at) {
      all_bits |= points[at];
      ascii[at] = static_cast<char>(points[at]);
    }
    if (all_bits < 0x80) {  // Making a Python string would take most of the time.
      keys[i] = key_of({ascii.data(), points.size()});
      continue;
    }
    const nb::object text = nb::steal(
        PyUnicode_FromKindAndData(PyUnicode_4BYTE_KIND, points.data(), std::ssize(points)));
    if (!text.is_valid()) throw nb::python_error();
    keys[i] = key_of_object(text.ptr(), i);
  }
}

/// Arrow's layout: text i runs from `offsets[i]` to `offsets[i + 1]` in `bytes`.
void hash_ranges(const Input& bytes, const Input& offsets, const Output& out) {
  const std::span<Key> keys = span_of<Key>(out);
  const std::string_view all(span_of<const char>(bytes).data(), bytes.nbytes());
  const auto starts = span_of<const std::uint64_t>(offsets);
  const ReleasedGil scope;
  for (std::size_t i = 0; i < keys.size(); ++i)
    keys[i] = key_of(all.substr(starts[i], starts[i + 1] - starts[i]));
}

}  // namespace

void bind_keys(nb::module_& module) {
  module.def("hash_list", hash_list);
  module.def("hash_code_points", hash_code_points);
  module.def("hash_ranges", hash_ranges);
}

}  // namespace shardwire::python
