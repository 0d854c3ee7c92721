#pragma once

#include <ostream>

#include "corpus.hpp"

namespace word2vec {

/// The trained vectors, one for each word of the vocabulary.
struct Vectors {
  const std::vector<std::string>& vocabulary;
  std::size_t dim;
  std::vector<float> values;
};

/// In word2vec's text format: "COUNT DIM", then a line for each word.
void write(const Vectors& vectors, std::ostream& out);

/// The words with the highest cosine similarity to `word`, as "cat kitten ...".
std::string nearest(const Vectors& vectors, Word word);

}  // namespace word2vec
