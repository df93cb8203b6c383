#include "judge/ranks/names.h"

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

void NameList::ForEach(std::string_view text, const std::function<void(uint32_t, const std::string&)>& visit) {
  std::string name;
  for (uint32_t index = 0;; ++index) {
    const std::optional<size_t> shared = TakeCount(text);
    const std::optional<size_t> rest = TakeCount(text);
    if (!shared || !rest || *shared > name.size() || *rest > text.size()) return;
    name.resize(*shared);
    name += text.substr(0, *rest);
    text.remove_prefix(*rest);
    visit(index, name);
  }
}

std::string NameList::At(std::string_view text, uint32_t index) {
  std::string found;
  ForEach(text, [&](uint32_t at, const std::string& name) {
    if (at == index) found = name;
  });
  return found;
}

}  // namespace opdiff
