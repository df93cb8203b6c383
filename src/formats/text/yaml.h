#pragma once

#include <string>
#include <string_view>
#include <vector>

#include "base/file.h"

namespace opdiff {

// A YAML value. Scalars stay text: the reader of each file knows what they should be.
struct YamlNode {
  enum class Kind : uint8_t { kNull, kScalar, kList, kMap };

  Kind kind = Kind::kNull;
  std::string key;  // Only a member of a map has a key.
  std::string text;
  std::vector<YamlNode> children;  // In the file's order.
  size_t line = 0;                 // From 1; that of the key, if it has one.
};

// Reads a small file that a person typed: UTF-8 or UTF-16, with any line ends. A file of only comments is kNull.
// Throws Error with the line and the fix for a syntax error, a key given twice, or `a:b` where `a: b` was meant.
YamlNode ReadYaml(const Path& path);

// One spelling of a word of ours, however it was typed: " Rel-L2" is "rel_l2". Not for the user's own names.
std::string Keyword(std::string_view typed);
// The members of a map whose keys are such words, with those in the one spelling. Throws Error if one is there twice.
std::vector<YamlNode> KeywordMembers(const Path& path, const YamlNode& map);

}  // namespace opdiff
