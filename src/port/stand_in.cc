#include "port/stand_in.h"

#include <algorithm>
#include <cmath>
#include <cstring>

#include "tensor/decode.h"
#include "tensor/derived.h"

namespace opdiff::port {

std::optional<StandIn> StandIn::Of(const Port& port, uint32_t node, uint32_t pass, std::span<const uint32_t> tokens) {
  const std::vector<uint32_t>& pairs = port.by_node[kGolden][node];
  if (pairs.empty()) return std::nullopt;
  const Track& track = port.TrackOf(port.pairs[pairs[0]], kGolden);
  StandIn made;
  made.block_ = track.In(pass);
  if (made.block_ == nullptr) return std::nullopt;
  constexpr uint32_t kOnlyToken[] = {0};
  for (const uint32_t token : track.IsWhole() ? kOnlyToken : tokens) {
    if (const auto place = port.sides[kGolden].Find(track, token)) made.rows_.push_back({place->row, token});
  }
  std::ranges::stable_sort(made.rows_, {}, &Row::first);
  const auto are_one = [](const Row& a, const Row& b) { return a.first == b.first; };
  made.rows_.erase(std::unique(made.rows_.begin(), made.rows_.end(), are_one), made.rows_.end());
  std::vector<uint32_t> own(made.rows_.size());
  std::ranges::transform(made.rows_, own.begin(), &Row::token);
  std::vector<bool> covered(static_cast<size_t>(track.width()));
  for (const uint32_t index : pairs) {
    const Pair& pair = port.pairs[index];
    const auto has = [&](uint32_t token) {
      return port.sides[kTarget].Find(port.TrackOf(pair, kTarget), token).has_value();
    };
    std::vector<uint32_t> columns = pair.columns[kGolden].List();
    if (&port.TrackOf(pair, kGolden) != &track || covered[columns[0]] || !std::ranges::all_of(own, has)) continue;
    for (const uint32_t column : columns) covered[column] = true;
    made.parts_.push_back({port.View(pair, kTarget, own), std::move(columns), index});
  }
  if (own.empty() || std::ranges::count(covered, false) > 0) return std::nullopt;
  return made;
}

std::vector<uint32_t> StandIn::Pairs() const {
  std::vector<uint32_t> pairs(parts_.size());
  std::ranges::transform(parts_, pairs.begin(), &Part::pair);
  return pairs;
}

TensorPtr StandIn::Open(bool blank) const {
  const auto elements = static_cast<int64_t>(block_->instance->value->elements());
  const auto fill = [own = *this, golden = OpenMatrix(*block_), blank](uint64_t first, size_t count, std::byte* out) {
    own.Fill(*golden, blank, first, count, out);
  };
  return AsInstance(*block_, Computed(DType::kFloat32, {elements}, Access::kRandom, fill));
}

void StandIn::Fill(const Tensor& golden, bool blank, uint64_t first, size_t count, std::byte* out) const {
  const auto width = static_cast<uint64_t>(block_->reading.width);
  const auto inner = static_cast<uint64_t>(block_->reading.inner);
  const uint64_t begin = first / width;
  const uint64_t end = (first + count - 1) / width + 1;
  // The row of the views for the first paired row of the golden at or after this one.
  const auto view_row = [&](uint64_t row) {
    const auto at = std::ranges::lower_bound(rows_, row - row % inner, {}, &Row::first);
    return static_cast<uint64_t>(at - rows_.begin()) * inner +
           (at != rows_.end() && at->first <= row ? row % inner : 0);
  };
  const uint64_t low = view_row(begin);
  const uint64_t high = view_row(end);
  std::vector<float> numbers = high - low == end - begin || blank
                                   ? std::vector<float>((end - begin) * width, NAN)
                                   : ReadNumbers<float>(golden, begin * width, (end - begin) * width);
  for (const Part& part : high > low ? std::span(parts_) : std::span<const Part>()) {
    const size_t size = part.columns.size();
    const std::vector<float> own = ReadNumbers<float>(*part.view, low * size, (high - low) * size);
    for (uint64_t row = low; row < high; ++row) {
      float* to = numbers.data() + (rows_[row / inner].first + row % inner - begin) * width;
      for (size_t column = 0; column < size; ++column) to[part.columns[column]] = own[(row - low) * size + column];
    }
  }
  std::memcpy(out, numbers.data() + first % width, count * sizeof(float));
}

}  // namespace opdiff::port
