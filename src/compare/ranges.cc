#include "compare/ranges.h"

#include "base/format.h"
#include "base/text.h"

namespace opdiff {

Ranges ParseRanges(std::string_view text) {
  Ranges ranges;
  for (const std::string_view part : SplitTrimmed(text, ',')) {
    const std::vector<std::string_view> ends = SplitTrimmed(part, '-');
    const std::optional<int64_t> first = ParseCount(ends.front());
    const std::optional<int64_t> last = ParseCount(ends.back());
    if (!first || !last || ends.size() > 2 || *last < *first)
      Fail("'{}' is not a number or a rising range; write them as 0,2-5", part);
    ranges.emplace_back(*first, *last);
  }
  return ranges;
}

}  // namespace opdiff
