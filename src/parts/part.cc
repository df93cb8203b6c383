#include "parts/part.h"

#include "base/format.h"
#include "base/text.h"

namespace opdiff {

PartNumber PartNumber::Parse(std::string_view text) {
  const std::vector<std::string_view> halves = Split(text, '/');
  const std::optional<int64_t> index = ParseCount(halves.front());
  const std::optional<int64_t> count = ParseCount(halves.back());
  if (halves.size() != 2 || !index || !count || *count < 1 || *count > kMaxParts)
    Fail("--part {}: is not I/N, with N from 1 to {}; give one such as 0/8", text, Grouped(kMaxParts));
  if (*index >= *count) {
    Fail("--part {0}: parts count from 0, as ranks do, so the last is {1}/{2}; in Slurm, use --array=0-{1}", text,
         *count - 1, *count);
  }
  return {static_cast<uint32_t>(*index), static_cast<uint32_t>(*count)};
}

std::string PartNumber::ToString() const { return Format("{}/{}", index, count); }

std::string PartNumber::FileName() const { return Format("part-{}-of-{}{}", index, count, kPartExtension); }

}  // namespace opdiff
