// Skip-gram with negative sampling: a word's vector should score high against the context
// vectors of the words near it, and low against those of random words.
#pragma once

#include <random>
#include <span>

#include "corpus.hpp"

namespace word2vec {

/// A few sentences, and the rows that they need. Keys may repeat.
struct Batch {
  struct Pair {
    std::uint32_t word;     ///< An index into `words`.
    std::uint32_t context;  ///< An index into `contexts`.
    float label;            ///< 1 for a word that is near, 0 for a random one.
  };

  std::vector<Word> words;
  std::vector<Word> contexts;
  std::vector<Pair> pairs;
};

class Sampler {
 public:
  Sampler(const Corpus& corpus, std::uint64_t seed);

  Batch make_batch(std::span<const Sentence> sentences);

 private:
  std::mt19937_64 random_;
  std::discrete_distribution<Word> noise_;
  std::vector<double> keep_chance_;
};

/// A batch's rows from one table, and their gradients.
struct Rows {
  std::vector<float> values;
  std::vector<float> gradients;
};

/// Sets the gradients, and returns the mean logistic loss of the pairs.
double backpropagate(const Batch& batch, std::size_t dim, Rows& words, Rows& contexts);

}  // namespace word2vec
