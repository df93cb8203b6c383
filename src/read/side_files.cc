#include "read/side_files.h"

#include <algorithm>

#include "base/text.h"
#include "opdiff/error.h"

namespace opdiff {
namespace {

bool IsOneOf(std::string_view word, std::initializer_list<std::string_view> words) {
  return std::ranges::count(words, word) > 0;
}

// The runs of characters that are all `inside`.
std::vector<std::string_view> Runs(std::string_view text, bool (*inside)(char)) {
  std::vector<std::string_view> runs;
  for (const auto* at = text.begin(); (at = std::find_if(at, text.end(), inside)) != text.end();) {
    const auto* end = std::find_if_not(at, text.end(), inside);
    runs.emplace_back(at, end);
    at = end;
  }
  return runs;
}

bool IsLetter(char c) { return c >= 'a' && c <= 'z'; }
bool IsInWord(char c) { return std::string_view(" \t\r\n,;:=[](){}\"'").find(c) == std::string_view::npos; }

bool IsText(std::string_view start) {
  // The last character may have been cut.
  for (size_t length = 0; start.size() > 3; start.remove_prefix(length)) {
    length = Utf8Length(start);
    if (length == 0 || start[0] == '\0') return false;
  }
  return true;
}

struct NumbersInText {
  bool mostly = false;
  bool computed = false;  // Some follow each other, or one has more decimals than anybody types.
};

NumbersInText FindNumbers(std::string_view text) {
  constexpr size_t kList = 3;
  constexpr size_t kTypedDecimals = 4;
  const std::vector<std::string_view> words = Runs(text, IsInWord);
  NumbersInText found;
  size_t numbers = 0;
  size_t in_a_row = 0;
  for (const std::string_view word : words) {
    in_a_row = ParseReal(word) ? in_a_row + 1 : 0;
    if (in_a_row == 0) continue;
    ++numbers;
    const size_t digits = word.find_first_of("123456789");
    const bool long_fraction = Contains(word, ".") && digits < word.size() && word.size() - digits > kTypedDecimals + 1;
    found.computed = found.computed || in_a_row >= kList || long_fraction;
  }
  found.mostly = 2 * numbers > words.size();
  return found;
}

}  // namespace

bool NamesNoResults(const Path& path) {
  const std::string suffix = Lowercase(path.extension().native());
  if (IsOneOf(suffix, {".md", ".rst", ".pdf", ".html", ".log", ".py", ".pyc", ".ipynb", ".sh", ".jinja", ".toml",
                       ".ini", ".cfg", ".lock", ".tiktoken", ".spm", ".md5", ".sha256"}))
    return true;
  const std::string name = Lowercase(path.filename().native());
  if (name.starts_with("events.out.tfevents") || IsOneOf(name, {"nohup.out", "training_args.bin", "thumbs.db"}))
    return true;
  // The words of log_probs.txt, tokenizer_output.bin and config_logits.json name no log, tokenizer or configuration.
  const std::string stem = Lowercase(path.stem().native());
  const std::vector<std::string_view> words = Runs(stem, IsLetter);
  const std::string_view last = words.empty() ? "" : words.back();
  return IsOneOf(last, {"readme", "license", "notice", "tokenizer", "spiece", "sentencepiece", "bpe", "vocab", "merges",
                        "config", "log", "stdout", "stderr"}) &&
         !IsOneOf(suffix, {".bin", ".raw", ".dat"});
}

bool CouldHoldResults(const Path& path, bool beside_model) {
  constexpr uint64_t kSampleBytes = 64 << 10;
  const std::string suffix = Lowercase(path.extension().native());
  if (IsOneOf(suffix, {".bin", ".raw", ".dat", ".npy", ".pb", ".quant"})) return true;
  if (beside_model && IsOneOf(suffix, {".json", ".png", ".jpg", ".jpeg", ".gif", ".svg", ".webp"})) return false;
  try {
    const std::string start = File(path).FirstBytes(kSampleBytes);
    // Notes are saved in all sorts of encodings, and UTF-16 has digits too.
    if (!IsText(start) && suffix != ".txt") return true;
    std::string narrow = start;
    std::erase_if(narrow, [](char c) { return c == 0 || static_cast<uint8_t>(c) >= 0x80; });
    const NumbersInText numbers = FindNumbers(narrow);
    return numbers.mostly || (numbers.computed && !beside_model);
  } catch (const Error&) {
    return true;
  }
}

}  // namespace opdiff
