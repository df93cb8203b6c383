#pragma once

#include <algorithm>
#include <cstdint>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

namespace opdiff {

// Orders runs of digits by value: rank2 comes before rank10.
bool NaturalLess(std::string_view a, std::string_view b);

// The value of a text that is all decimal digits.
std::optional<int64_t> ParseCount(std::string_view digits);
// Of one that is all one number, such as -1e-3 or nan, whatever the locale.
std::optional<double> ParseReal(std::string_view text);

inline bool Contains(std::string_view text, std::string_view part) { return text.find(part) != std::string_view::npos; }

inline bool IsOneOf(std::string_view word, std::initializer_list<std::string_view> words) {
  return std::ranges::find(words, word) != words.end();
}

std::string Lowercase(std::string_view text);

// Without spaces and tabs at its ends.
std::string_view Trimmed(std::string_view text);
// The pieces between separators: always one more than there are of those.
std::vector<std::string_view> Split(std::string_view text, char separator);
std::vector<std::string_view> SplitTrimmed(std::string_view text, char separator);
// The same, but an empty text has none.
inline std::vector<std::string_view> ListItems(std::string_view text, char separator) {
  return text.empty() ? std::vector<std::string_view>() : SplitTrimmed(text, separator);
}

void AppendInteger(std::string& out, int64_t value);
// As Python's repr: the shortest digits that read back exactly, as in 1.0, 1e-05, nan and -inf.
void AppendFloat(std::string& out, double value);

// The length of the valid UTF-8 character that starts `text`, or 0.
size_t Utf8Length(std::string_view text);

// A user's text made safe for a terminal: control characters and invalid bytes become \xNN, and the middle of
// anything longer than `max_characters` becomes "...".
std::string Printable(std::string_view text, size_t max_characters = std::string::npos);

// "1,234".
std::string Grouped(uint64_t count);
// "1 tensor" or "1,234 tensors".
std::string Counted(uint64_t count, std::string_view noun);
// "a, b and c", or "a, b and 7 more" beyond `max_items`.
std::string Listed(const std::vector<std::string>& items, size_t max_items = 4);

// Appends those of `more` that are not there yet.
void AddMessages(const std::vector<std::string>& more, std::vector<std::string>& messages);

// Text from an input becomes part of a path only through one of these.

// For reading: whether `relative` names something in the folder that it starts from, or below it. Links are the
// user's own, and are not looked at.
bool StaysInFolder(std::string_view relative);

// For writing: one visible file's name. Slashes and control characters become '_', which also goes before a first dot.
std::string AsFileName(std::string text);

// A word as a shell needs it, for commands that the user may copy.
std::string ShellWord(std::string_view word);

}  // namespace opdiff
