#include "corpus.hpp"

#include <fmt/core.h>
#include <unicode/normalizer2.h>
#include <unicode/uchar.h>
#include <unicode/ucnv.h>

#include <algorithm>
#include <cstring>
#include <fstream>
#include <numeric>
#include <sstream>
#include <unordered_map>

namespace word2vec {
namespace {

constexpr std::size_t max_sentence_words = 100;  // Some corpora are one long line.
constexpr std::size_t held_out_period = 50;
constexpr std::size_t max_held_out = 5000;

std::string fold_to_utf8(const icu::UnicodeString& word) {
  UErrorCode error = U_ZERO_ERROR;
  std::string folded;
  icu::Normalizer2::getNFKCCasefoldInstance(error)->normalize(word, error).toUTF8String(folded);
  std::erase(folded, ' ');  // A few letters fold to phrases, but a space would end the word.
  return folded;
}

/// Calls `on_word` for each word of the file, and `on_break` at the end of each line.
void scan(const std::string& path, const auto& on_word, const auto& on_break) {
  const std::ifstream file(path, std::ios::binary);
  std::ostringstream contents;
  errno = file ? 0 : errno;
  if (file) contents << file.rdbuf();
  if (errno != 0)
    throw std::runtime_error(fmt::format("cannot read {}: {}", path, std::strerror(errno)));
  const std::string text = std::move(contents).str();

  UErrorCode error = U_ZERO_ERROR;
  const auto head = static_cast<int>(std::min<std::size_t>(text.size(), 8));
  const char* marked = ucnv_detectUnicodeSignature(text.data(), head, nullptr, &error);
  const char* encoding = marked != nullptr ? marked : "UTF-8";
  const icu::LocalUConverterPointer decoder(ucnv_open(encoding, &error));
  ucnv_setToUCallBack(decoder.getAlias(), UCNV_TO_U_CALLBACK_STOP, nullptr, nullptr, nullptr,
                      &error);

  icu::UnicodeString word;
  std::size_t line = 1;
  const char* end = text.data() + text.size();
  for (const char* at = text.data(); at != end || !word.isEmpty();) {
    const char* limit = at + std::min<std::ptrdiff_t>(end - at, 16);  // ICU takes at most 2 GiB.
    const UChar32 c = at == end ? '\n' : ucnv_getNextUChar(decoder.getAlias(), &at, limit, &error);
    if (U_FAILURE(error) || c == 0) {
      throw std::runtime_error(fmt::format("line {} of {} is not {} text; save the file as UTF-8",
                                           line, path, encoding));
    }
    if ((U_GET_GC_MASK(c) & (U_GC_L_MASK | U_GC_M_MASK | U_GC_ND_MASK)) != 0) {
      word.append(c);
    } else if (!u_hasBinaryProperty(c, UCHAR_DEFAULT_IGNORABLE_CODE_POINT)) {
      if (std::string folded = fold_to_utf8(word); !folded.empty()) on_word(std::move(folded));
      word.remove();
      if (c == '\n' || c == '\r') on_break();
      if (c == '\n') ++line;
    }
  }
}

}  // namespace

std::string fold(const std::string& word) {
  return fold_to_utf8(icu::UnicodeString::fromUTF8(word));
}

Corpus read_corpus(const std::string& path, std::size_t min_count) {
  // Words are numbered in order of first appearance, and renumbered below by frequency.
  std::unordered_map<std::string, Word> numbers;
  std::vector<std::string> spellings;
  std::vector<std::size_t> counts;
  std::vector<Sentence> sentences(1);
  const auto end_sentence = [&] {
    if (!sentences.back().empty()) sentences.emplace_back();
  };
  const auto add_word = [&](std::string spelling) {
    const auto [entry, is_new] = numbers.try_emplace(spelling, numbers.size());
    if (is_new) spellings.push_back(std::move(spelling));
    counts.resize(numbers.size());
    ++counts[entry->second];
    sentences.back().push_back(entry->second);
    if (sentences.back().size() == max_sentence_words) end_sentence();
  };
  scan(path, add_word, end_sentence);
  if (numbers.empty()) throw std::runtime_error(fmt::format("{} has no words", path));

  Corpus corpus;
  std::vector<Word> by_frequency(counts.size());
  std::iota(by_frequency.begin(), by_frequency.end(), 0);
  std::ranges::stable_sort(by_frequency, std::greater(),
                           [&](Word number) { return counts[number]; });
  std::vector<Word> final_ids(counts.size());
  for (const Word number : by_frequency) {
    if (counts[number] < min_count) break;
    final_ids[number] = corpus.vocabulary.size();
    corpus.vocabulary.push_back(spellings[number]);
    corpus.counts.push_back(static_cast<double>(counts[number]));
  }

  std::size_t kept = 0;
  for (Sentence& sentence : sentences) {
    std::erase_if(sentence, [&](Word number) { return counts[number] < min_count; });
    if (sentence.size() < 2) continue;
    for (Word& word : sentence) word = final_ids[word];
    const bool held_out = kept++ % held_out_period == 0 && corpus.held_out.size() < max_held_out;
    (held_out ? corpus.held_out : corpus.training).push_back(std::move(sentence));
  }
  if (corpus.training.empty()) {
    throw std::runtime_error(fmt::format(
        "{} is too short: it needs two lines with two words that occur {} times (see --min-count)",
        path, min_count));
  }
  return corpus;
}

}  // namespace word2vec
