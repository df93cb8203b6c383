#include "diagnose/ranks/names.h"

#include <algorithm>

#include "base/format.h"
#include "base/text.h"

namespace opdiff {
namespace {

std::optional<size_t> TakeCount(std::string_view& text) {
  const size_t end = text.find(' ');
  if (end == std::string_view::npos) return std::nullopt;
  const std::optional<int64_t> count = ParseCount(text.substr(0, end));
  text.remove_prefix(end + 1);
  return count;
}

}  // namespace

uint32_t NameList::Add(std::string_view name) {
  const auto shared = static_cast<size_t>(std::ranges::mismatch(name, last_).in1 - name.begin());
  text_ += Format("{} {} {}", shared, name.size() - shared, name.substr(shared));
  last_ = name;
  return count_++;
}

std::string NameList::At(std::string_view text, uint32_t index) {
  std::string name;
  for (uint64_t at = 0; at <= index; ++at) {
    const std::optional<size_t> shared = TakeCount(text);
    const std::optional<size_t> rest = TakeCount(text);
    if (!shared || !rest || *shared > name.size() || *rest > text.size()) return "";
    name.resize(*shared);
    name += text.substr(0, *rest);
    text.remove_prefix(*rest);
  }
  return name;
}

}  // namespace opdiff
