#include "skip_gram.hpp"

#include <algorithm>
#include <cmath>
#include <numeric>

namespace word2vec {
namespace {

constexpr std::uint32_t max_window = 8;
constexpr int negatives_per_pair = 5;
// A batch draws its random words from a small pool, so that it needs few rows for them.
constexpr std::uint32_t noise_pool = 1024;
// Words that make up more than this share of the text are often skipped.
constexpr double frequent_share = 1e-4;
// A floor on that threshold, without which nearly all words of a small text would be skipped.
constexpr double min_frequent_count = 100;

}  // namespace

Sampler::Sampler(const Corpus& corpus, std::uint64_t seed) : random_(seed) {
  const double total = std::reduce(corpus.counts.begin(), corpus.counts.end());
  const double frequent = std::max(frequent_share * total, min_frequent_count);
  std::vector<double> weights;
  for (const double count : corpus.counts) {
    weights.push_back(std::pow(count, 0.75));
    keep_chance_.push_back(std::sqrt(frequent / count) + (frequent / count));
  }
  noise_ = {weights.begin(), weights.end()};
}

Batch Sampler::make_batch(std::span<const Sentence> sentences) {
  Batch batch;
  for (std::uint32_t i = 0; i < noise_pool; ++i) batch.contexts.push_back(noise_(random_));
  std::uniform_real_distribution<double> chance;
  for (const Sentence& sentence : sentences) {
    const auto first = static_cast<std::uint32_t>(batch.words.size());
    for (const Word word : sentence) {
      if (chance(random_) < keep_chance_[word]) batch.words.push_back(word);
    }
    const auto end = static_cast<std::uint32_t>(batch.words.size());
    for (std::uint32_t word = first; word < end; ++word) {
      const auto window = static_cast<std::uint32_t>(1 + (random_() % max_window));
      const std::uint32_t from = word - std::min(window, word - first);
      for (std::uint32_t near = from; near < std::min(end, word + window + 1); ++near) {
        if (near == word) continue;
        batch.pairs.push_back({word, noise_pool + near, 1});
        std::uint64_t draws = random_();
        for (int i = 0; i < negatives_per_pair; ++i, draws /= noise_pool) {
          batch.pairs.push_back({word, static_cast<std::uint32_t>(draws % noise_pool), 0});
        }
      }
    }
  }
  batch.contexts.insert(batch.contexts.end(), batch.words.begin(), batch.words.end());
  return batch;
}

double backpropagate(const Batch& batch, std::size_t dim, Rows& words, Rows& contexts) {
  words.gradients.assign(words.values.size(), 0);
  contexts.gradients.assign(contexts.values.size(), 0);
  double loss = 0;
  for (const Batch::Pair& pair : batch.pairs) {
    const float* word = &words.values[pair.word * dim];
    const float* context = &contexts.values[pair.context * dim];
    float score = 0;
#pragma omp simd reduction(+ : score)
    for (std::size_t i = 0; i < dim; ++i) score += word[i] * context[i];

    const float probability = 1 / (1 + std::exp(-std::clamp(score, -15.0F, 15.0F)));
    loss -= std::log(pair.label == 1 ? probability : 1 - probability);
    const float error = probability - pair.label;
    float* word_gradient = &words.gradients[pair.word * dim];
    float* context_gradient = &contexts.gradients[pair.context * dim];
#pragma omp simd
    for (std::size_t i = 0; i < dim; ++i) {
      word_gradient[i] += error * context[i];
      context_gradient[i] += error * word[i];
    }
  }
  return loss / static_cast<double>(std::max<std::size_t>(batch.pairs.size(), 1));
}

}  // namespace word2vec
