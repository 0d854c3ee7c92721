#pragma once

#include <shardwire/table_definition.hpp>

#include <string>
#include <vector>

namespace word2vec {

/// A word's index in the vocabulary, and its key in the tables.
using Word = shardwire::Key;
using Sentence = std::vector<Word>;

struct Corpus {
  std::vector<std::string> vocabulary;  ///< Most frequent first.
  std::vector<double> counts;
  std::vector<Sentence> training;
  std::vector<Sentence> held_out;
};

/// Reads a text in UTF-8, or in the Unicode encoding that its byte order mark names. A word is a
/// run of letters and digits, and a sentence is a line. Throws if there is too little to train on.
Corpus read_corpus(const std::string& path, std::size_t min_count);

/// A UTF-8 word as the vocabulary spells it: normalised, and in lower case.
std::string fold(const std::string& word);

}  // namespace word2vec
