// Trains word vectors on a text file. The same program runs alone or as each worker of a job:
//
//   word2vec text.txt
//   shardwire run --servers 2 --workers 2 -- word2vec text.txt
#include <shardwire/shardwire.hpp>

#include <CLI/CLI.hpp>
#include <fmt/format.h>

#include <algorithm>
#include <cmath>
#include <cstring>
#include <filesystem>
#include <fstream>
#include <numeric>

#include "skip_gram.hpp"

namespace sw = shardwire;

namespace word2vec {
namespace {

constexpr std::size_t batch_words = 4096;
constexpr std::size_t neighbours = 8;

struct Options {
  std::string text;
  std::string output = "vectors.txt";
  std::size_t dim = 64;
  int epochs = 10;
  float learning_rate = 0.15F;
  std::size_t min_count = 5;
  bool bf16 = false;
  std::vector<std::string> queries;
};

struct Model {
  sw::Table words;
  sw::Table contexts;
  std::size_t dim;
};

/// A batch, and the pulls of its rows that are in flight.
struct Fetch {
  Fetch(const Model& model, Batch sampled) : batch(std::move(sampled)) {
    words.values.resize(batch.words.size() * model.dim);
    contexts.values.resize(batch.contexts.size() * model.dim);
    pulls = {model.words.pull(batch.words, words.values),
             model.contexts.pull(batch.contexts, contexts.values)};
  }

  Batch batch;
  Rows words;
  Rows contexts;
  std::array<sw::Rpc, 2> pulls;  // Declared last, to be destroyed before the buffers they fill.
};

/// Splits the sentences into runs of about `batch_words`. Returns this worker's round-robin share.
std::vector<std::span<const Sentence>> own_runs(std::span<const Sentence> sentences,
                                                const sw::Worker& worker) {
  std::vector<std::span<const Sentence>> ours;
  for (int turn = 0; !sentences.empty(); ++turn) {
    std::size_t count = 0;
    for (std::size_t words = 0; count < sentences.size() && words < batch_words;) {
      words += sentences[count++].size();
    }
    if (turn % worker.size() == worker.rank()) ours.push_back(sentences.first(count));
    sentences = sentences.subspan(count);
  }
  return ours;
}

/// Returns the mean loss.
double train_epoch(const Model& model, Sampler& sampler,
                   const std::vector<std::span<const Sentence>>& runs) {
  const auto fetch = [&](std::size_t run) {
    return run < runs.size() ? std::make_unique<Fetch>(model, sampler.make_batch(runs[run]))
                             : nullptr;
  };
  double loss = 0;
  auto next = fetch(0);
  for (std::size_t run = 0; run < runs.size(); ++run) {
    // The next batch's rows arrive while this batch's gradients are computed.
    const auto now = std::exchange(next, fetch(run + 1));
    sw::wait_all(now->pulls).value();
    loss += backpropagate(now->batch, model.dim, now->words, now->contexts) /
            static_cast<double>(runs.size());
    // A write whose Rpc is dropped finishes by itself. The barrier reports any failure.
    (void)model.words.update(now->batch.words, now->words.gradients);
    (void)model.contexts.update(now->batch.contexts, now->contexts.gradients);
  }
  return loss;
}

double held_out_loss(const Model& model, const Corpus& corpus) {
  Fetch all(model, Sampler(corpus, 0).make_batch(corpus.held_out));
  sw::wait_all(all.pulls).value();
  return backpropagate(all.batch, model.dim, all.words, all.contexts);
}

/// The words with the highest cosine similarity to `word`, as "cat kitten ...".
std::string nearest(const Corpus& corpus, const auto& vector_of, Word word) {
  const auto dot = [](std::span<const float> a, std::span<const float> b) {
    return std::inner_product(a.begin(), a.end(), b.begin(), 0.0F);
  };
  std::vector<std::pair<float, std::string_view>> scored;
  for (Word other = 0; other < corpus.vocabulary.size(); ++other) {
    if (other == word) continue;
    const std::span<const float> vector = vector_of(other);
    scored.emplace_back(dot(vector_of(word), vector) / std::sqrt(dot(vector, vector)),
                        corpus.vocabulary[other]);
  }
  std::ranges::sort(scored, std::greater());
  std::vector<std::string_view> names;
  for (std::size_t i = 0; i < std::min(neighbours, scored.size()); ++i)
    names.push_back(scored[i].second);
  return fmt::format("{}", fmt::join(names, " "));
}

void check_written(const std::ofstream& file, const std::string& path) {
  if (!file)
    throw std::runtime_error(fmt::format("cannot write {}: {}", path, std::strerror(errno)));
}

void write_results(const Model& model, const Corpus& corpus, const Options& options) {
  std::vector<Word> all(corpus.vocabulary.size());
  std::iota(all.begin(), all.end(), 0);
  std::vector<float> rows(all.size() * model.dim);
  model.words.pull(all, rows).wait().value();
  const auto vector_of = [&](Word word) { return std::span(&rows[word * model.dim], model.dim); };

  // word2vec's text format is "COUNT DIM", then a line for each word.
  std::ofstream file(options.output);
  file << fmt::format("{} {}\n", all.size(), model.dim);
  for (const Word word : all)
    file << fmt::format("{} {:.6f}\n", corpus.vocabulary[word], fmt::join(vector_of(word), " "));
  file.close();
  check_written(file, options.output);
  fmt::print("wrote {} vectors to {}\n", all.size(), options.output);

  std::vector<std::string> queries = options.queries;
  for (std::size_t i = 1; i <= 5 && options.queries.empty(); ++i) {  // Common, but not too common.
    queries.push_back(corpus.vocabulary[i * all.size() / 50]);
  }
  for (const std::string& query : queries) {
    const Word word = std::ranges::find(corpus.vocabulary, fold(query)) - corpus.vocabulary.begin();
    fmt::print("{:>12}: {}\n", query,
               word < all.size() ? nearest(corpus, vector_of, word) : "(not in the vocabulary)");
  }
}

void train(const Options& options) {
  Corpus corpus = read_corpus(options.text, options.min_count);
  if (std::error_code none; std::filesystem::equivalent(options.text, options.output, none)) {
    throw std::runtime_error("the output would overwrite " + options.text);
  }
  std::ranges::shuffle(corpus.training, std::mt19937_64(corpus.training.size()));

  sw::Worker worker = sw::join().value();
  if (worker.size() == 0)
    throw std::runtime_error(
        "training needs a fixed worker count: start the scheduler with --workers");

  const sw::Dtype dtype = options.bf16 ? sw::Dtype::bf16 : sw::Dtype::float32;
  const auto open = [&](const char* name) {
    return worker
        .table({.name = name,
                .dim = options.dim,
                .optimizer = sw::Adagrad{.lr = options.learning_rate, .initial_accumulator = 0.1F},
                .init = sw::Normal{.std = 0.02F},
                .dtype = dtype,
                .state_dtype = dtype})
        .value();
  };
  const Model model{open("words"), open("contexts"), options.dim};
  const bool is_rank_0 = worker.rank() == 0;
  if (is_rank_0) {
    check_written(std::ofstream(options.output, std::ios::app), options.output);
    fmt::print("{} sentences, {} different words, {} worker(s)\n", corpus.training.size(),
               corpus.vocabulary.size(), worker.size());
  }

  Sampler sampler(corpus, worker.rank() + 1);
  const auto runs = own_runs(corpus.training, worker);
  const auto start = std::chrono::steady_clock::now();
  for (int epoch = 0; epoch < options.epochs; ++epoch) {
    const float left = 1 - (static_cast<float>(epoch) / static_cast<float>(options.epochs));
    model.words.set_learning_rate(options.learning_rate * left).value();
    model.contexts.set_learning_rate(options.learning_rate * left).value();
    const double loss = train_epoch(model, sampler, runs);
    worker.barrier("epoch").wait().value();
    if (!is_rank_0) continue;
    const std::chrono::duration<double> time = std::chrono::steady_clock::now() - start;
    fmt::print("epoch {:>2}/{}  {:5.1f} s  training loss {:.4f}  held-out loss {:.4f}\n", epoch + 1,
               options.epochs, time.count(), loss, held_out_loss(model, corpus));
  }
  if (is_rank_0) write_results(model, corpus, options);
  worker.close().value();
}

}  // namespace
}  // namespace word2vec

int main(int argc, char** argv) try {
  std::setvbuf(stdout, nullptr, _IOLBF, 0);  // Progress should show through a pipe too.
  word2vec::Options options;
  CLI::App app("Train word vectors on a text file");
  app.option_defaults()->always_capture_default();
  app.add_option("text", options.text, "The text, in UTF-8")->required();
  app.add_option("--output", options.output, "Output file, in word2vec's text format");
  app.add_option("--dim", options.dim, "Floats in a vector")->check(CLI::Range(1, 4096));
  app.add_option("--epochs", options.epochs, "Passes over the text")->check(CLI::Range(1, 10'000));
  app.add_option("--lr", options.learning_rate, "The first epoch's learning rate");
  app.add_option("--min-count", options.min_count, "Ignore words with fewer occurrences")
      ->check(CLI::Range(1, 1'000'000));
  app.add_flag("--bf16", options.bf16, "Store vectors and optimizer state in half the memory");
  app.add_option("--near", options.queries, "Words whose neighbours to print, such as dog,red")
      ->delimiter(',')
      ->allow_extra_args(false);
  CLI11_PARSE(app, argc, argv);
  word2vec::train(options);
  return 0;
} catch (const std::exception& error) {
  std::fprintf(stderr, "word2vec: %s\n", error.what());
  return 1;
}
