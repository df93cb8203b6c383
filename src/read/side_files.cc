#include "read/side_files.h"

#include <algorithm>
#include <cmath>

#include "base/text.h"
#include "opdiff/error.h"

namespace opdiff {
namespace {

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

// In any encoding. UTF-16 says what it is, and the others have few control characters.
bool IsText(std::string_view start) {
  const auto is_binary = [](char c) { return static_cast<uint8_t>(c) < ' ' && !Contains("\b\t\n\f\r\x1b", {&c, 1}); };
  return start.starts_with("\xff\xfe") || start.starts_with("\xfe\xff") || std::ranges::none_of(start, is_binary);
}

// The last word of its stem. So log_probs.txt and config_logits.json are no log and no configuration.
std::string LastWord(const Path& path) {
  const std::string stem = Lowercase(path.stem().native());
  const std::vector<std::string_view> words = Runs(stem, IsLetter);
  return std::string(words.empty() ? "" : words.back());
}

struct NumbersInText {
  bool mostly = false;
  bool fractions = false;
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
    found.computed =
        found.computed || in_a_row >= kList || long_fraction || !std::isfinite(ParseReal(word).value_or(0));
    found.fractions = found.fractions || Contains(word, ".");
  }
  found.mostly = 2 * numbers > words.size();
  return found;
}

}  // namespace

bool HasTensorSuffix(const Path& path) {
  return IsOneOf(Lowercase(path.extension().native()),
                 {".pt", ".pth", ".npy", ".npz", ".safetensors", ".gguf", ".ckpt"});
}

bool NamesNumbers(const Path& path) {
  const bool raw = IsOneOf(Lowercase(path.extension().native()), {".bin", ".raw", ".pkl"});
  return (raw || HasTensorSuffix(path)) && !NamesNoResults(path);
}

bool NamesNoResults(const Path& path) {
  const std::string suffix = Lowercase(path.extension().native());
  if (IsOneOf(suffix, {".md", ".rst", ".pdf", ".html", ".log", ".py", ".pyc", ".ipynb", ".sh", ".jinja", ".toml",
                       ".ini", ".cfg", ".lock", ".tiktoken", ".spm", ".md5", ".sha256"}))
    return true;
  const std::string name = Lowercase(path.filename().native());
  return name.starts_with("events.out.tfevents") ||
         IsOneOf(name, {"nohup.out", "training_args.bin", "thumbs.db", "summary.json", "tensors.csv",
                        "quant_model_description.json"}) ||
         (suffix == ".model" && IsOneOf(LastWord(path), {"tokenizer", "spiece", "sentencepiece", "bpe"}));
}

bool CouldHoldResults(const Path& path, bool beside_model) {
  constexpr uint64_t kSampleBytes = 64 << 10;
  const std::string suffix = Lowercase(path.extension().native());
  if (IsOneOf(suffix, {".bin", ".raw", ".dat", ".npy", ".pb", ".quant"})) return true;
  if (beside_model && IsOneOf(suffix, {".png", ".jpg", ".jpeg", ".gif", ".svg", ".webp"})) return false;
  try {
    const File file(path);
    const std::string start = file.FirstBytes(kSampleBytes);
    if (!IsText(start)) return true;
    if (IsOneOf(LastWord(path), {"readme", "license", "notice", "tokenizer", "vocab", "merges", "log", "stdout",
                                 "stderr", "config", "args", "settings", "hparams", "meta", "metadata"}))
      return false;
    const bool is_data = IsOneOf(suffix, {".json", ".jsonl", ".csv", ".tsv"});
    for (std::string sample : {start, file.ReadString(file.size_bytes() - start.size(), start.size())}) {
      std::erase_if(sample, [](char c) { return c == 0 || static_cast<uint8_t>(c) >= 0x80; });
      const NumbersInText numbers = FindNumbers(sample);
      if (numbers.mostly || (!beside_model && (numbers.computed || (is_data && numbers.fractions)))) return true;
    }
    return false;
  } catch (const Error&) {
    return true;
  }
}

}  // namespace opdiff
