#include "vectors.hpp"

#include <fmt/format.h>

#include <algorithm>
#include <cmath>
#include <numeric>
#include <span>

namespace word2vec {
namespace {

constexpr std::size_t neighbours = 8;

std::span<const float> row(const Vectors& vectors, Word word) {
  return std::span(vectors.values).subspan(word * vectors.dim, vectors.dim);
}

float dot(std::span<const float> a, std::span<const float> b) {
  return std::inner_product(a.begin(), a.end(), b.begin(), 0.0F);
}

}  // namespace

void write(const Vectors& vectors, std::ostream& out) {
  out << fmt::format("{} {}\n", vectors.vocabulary.size(), vectors.dim);
  for (Word word = 0; word < vectors.vocabulary.size(); ++word) {
    out << fmt::format("{} {:.6f}\n", vectors.vocabulary[word], fmt::join(row(vectors, word), " "));
  }
}

std::string nearest(const Vectors& vectors, Word word) {
  std::vector<std::pair<float, std::string_view>> scored;
  for (Word other = 0; other < vectors.vocabulary.size(); ++other) {
    if (other == word) continue;
    const std::span<const float> vector = row(vectors, other);
    scored.emplace_back(dot(row(vectors, word), vector) / std::sqrt(dot(vector, vector)),
                        vectors.vocabulary[other]);
  }
  std::ranges::sort(scored, std::greater());
  std::vector<std::string_view> names;
  for (std::size_t i = 0; i < std::min(neighbours, scored.size()); ++i)
    names.push_back(scored[i].second);
  return fmt::format("{}", fmt::join(names, " "));
}

}  // namespace word2vec
