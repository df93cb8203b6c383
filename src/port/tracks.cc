#include "port/tracks.h"

#include <algorithm>
#include <cstring>
#include <map>
#include <numeric>

#include "base/format.h"
#include "opdiff/error.h"
#include "tensor/derived.h"
#include "tensor/views.h"

namespace opdiff::port {
namespace {

constexpr size_t kMostReadings = 3;
// A sample of up to so many elements may also be flat on the other side.
constexpr int64_t kLargestFlat = 16 << 10;

Shape Squeezed(Shape shape) {
  std::erase(shape, 1);
  return shape;
}

// The axes in `leading` give the rows of the batch, and those in `inner` the rows of each token.
Reading MakeReading(Rows rows, const Shape& shape, const std::vector<size_t>& leading, std::span<const size_t> inner) {
  Reading reading{rows, shape, leading};
  for (const size_t axis : inner) {
    reading.order.push_back(axis);
    reading.inner *= shape[axis];
  }
  for (size_t axis = 0; axis < shape.size(); ++axis) {
    if (std::ranges::find(reading.order, axis) != reading.order.end()) continue;
    reading.order.push_back(axis);
    reading.head = reading.width > 1 ? shape[axis] : 0;
    reading.width *= shape[axis];
  }
  return reading;
}

// Within a sample, the channels may come last or first, and heads may come before the tokens.
void AddInnerReadings(Rows rows, const Shape& shape, const std::vector<size_t>& leading,
                      std::vector<Reading>& readings) {
  const Reading flat = MakeReading(rows, shape, leading, {});
  const std::span<const size_t> rest = std::span(flat.order).subspan(leading.size());
  if (rest.size() > 1) {
    readings.push_back(MakeReading(rows, shape, leading, rest.first(rest.size() - 1)));
    readings.push_back(MakeReading(rows, shape, leading, rest.subspan(1)));
  }
  if (rest.size() > 2) readings.push_back(MakeReading(rows, shape, leading, rest.subspan(rest.size() - 2, 1)));
  if (rest.size() < 2 || flat.width <= kLargestFlat) readings.push_back(flat);
}

struct BatchAxes {
  Shape shape;
  std::vector<size_t> leading;
};

// The ways to find `rows` times `length` in a shape. Heads or windows may be folded into the first axis.
std::vector<BatchAxes> FindBatch(const Shape& shape, int64_t rows, int64_t length) {
  if (rows * length == 1) return {{shape, {}}};
  std::vector<BatchAxes> found;
  for (size_t axis = 0; axis < shape.size(); ++axis) {
    if (shape[axis] == rows * length) found.push_back({shape, {axis}});
    for (size_t other = 0; other < shape.size() && shape[axis] == rows; ++other) {
      if (other != axis && shape[other] == length) found.push_back({shape, {axis, other}});
    }
  }
  if (found.empty() && rows > 1 && !shape.empty() && shape[0] > rows && shape[0] % rows == 0) {
    Shape unfolded = shape;
    unfolded[0] /= rows;
    unfolded.insert(unfolded.begin(), rows);
    found = FindBatch(unfolded, rows, length);
  }
  found.resize(std::min(found.size(), kMostReadings));
  return found;
}

std::vector<bool> FindVarying(const Graph& graph, const TokenSide& tokens) {
  std::vector<bool> varies(graph.nodes.size());
  for (const Batch& batch : tokens.batches) {
    if (batch.given != kNoIndex) varies[batch.given] = true;
  }
  for (uint32_t index = 0; index < graph.nodes.size(); ++index) {
    const Node& node = graph.nodes[index];
    varies[index] = varies[index] || (node.is_given && HoldsFloats(node.value())) ||
                    graph.UnitOf(index).op->kind == OpKind::kSaved ||
                    std::ranges::any_of(node.inputs, [&](uint32_t input) { return varies[input]; });
  }
  return varies;
}

std::vector<Reading> ReadingsOf(const Instance& instance, bool varies, const TokenSide& tokens, TokenKind kind) {
  const Shape shape = Squeezed(instance.value->shape());
  const Batch& batch = tokens.batches[instance.pass];
  std::vector<Reading> readings;
  if (batch.tokens() == 0) return readings;
  if (kind != TokenKind::kSamples) {
    for (const BatchAxes& axes : FindBatch(shape, batch.rows, batch.length))
      readings.push_back(MakeReading(Rows::kTokens, axes.shape, axes.leading, {}));
    if (!readings.empty()) return readings;
    for (const BatchAxes& axes : batch.rows > 1 ? FindBatch(shape, 1, batch.length) : std::vector<BatchAxes>())
      readings.push_back(MakeReading(Rows::kPositions, axes.shape, axes.leading, {}));
    if (!varies || (!readings.empty() && instance.value->shape()[0] == 1)) return readings;
  }
  if (const int64_t parts = tokens.part_ends[instance.pass];
      parts > tokens.ends[instance.pass] && !shape.empty() && shape[0] == parts)
    AddInnerReadings(Rows::kParts, shape, {0}, readings);
  const std::vector<BatchAxes> texts = FindBatch(shape, tokens.ends[instance.pass], 1);
  for (size_t way = 0; way < std::min<size_t>(texts.size(), 2); ++way)
    AddInnerReadings(Rows::kTexts, texts[way].shape, texts[way].leading, readings);
  if (texts.empty() && instance.pass == 0) AddInnerReadings(Rows::kWhole, shape, {}, readings);
  return readings;
}

// A pass whose shape can be read in only one way gives that reading to each track of the same size.
void AddTracks(uint32_t index, TokenKind kind, Side& side) {
  using Size = std::tuple<bool, int64_t, int64_t>;
  std::map<Size, std::vector<std::vector<Track::Block>>> by_size;
  std::vector<Size> sizes;
  for (const Instance& instance : side.graph->nodes[index].instances) {
    for (Reading& reading : ReadingsOf(instance, side.varies[index], *side.tokens, kind)) {
      const Size size = {reading.rows == Rows::kWhole, reading.inner, reading.width};
      auto& by_pass = by_size[size];
      if (by_pass.empty()) sizes.push_back(size);
      if (by_pass.empty() || by_pass.back()[0].instance != &instance) by_pass.emplace_back();
      by_pass.back().push_back({&instance, std::move(reading)});
    }
  }
  for (const Size& size : sizes) {
    const auto& by_pass = by_size[size];
    const size_t ways = std::ranges::max(by_pass, {}, &std::vector<Track::Block>::size).size();
    for (size_t way = 0; way < ways; ++way) {
      Track& track = side.tracks.emplace_back(Track{index});
      for (const auto& blocks : by_pass) track.blocks.push_back(blocks[std::min(way, blocks.size() - 1)]);
    }
  }
}

template <typename Word>
void PickColumns(const std::byte* from, size_t width, size_t rows, const std::vector<uint32_t>& list, std::byte* to) {
  for (size_t row = 0; row < rows; ++row, from += width * sizeof(Word)) {
    for (const uint32_t column : list) {
      std::memcpy(to, from + column * sizeof(Word), sizeof(Word));
      to += sizeof(Word);
    }
  }
}

// The rows of a view that lie side by side in one block are read together.
class ViewReader {
 public:
  ViewReader(const Side& side, const Track& track, const std::vector<uint32_t>& tokens, const Columns& columns)
      : track_(track),
        dtype_(track.blocks[0].instance->Open()->dtype()),
        list_(columns.IsAll(track.width()) ? std::vector<uint32_t>() : columns.List()) {
    const auto inner = static_cast<uint64_t>(track.inner());
    for (const uint32_t token : tokens) {
      const RowPlace place = side.Find(track, token).value();
      const bool follows = !runs_.empty() && runs_.back().place.block == place.block &&
                           runs_.back().place.row + (rows_ - runs_.back().first) == place.row;
      if (!follows) runs_.push_back({place, rows_});
      rows_ += inner;
    }
  }

  uint64_t rows() const { return rows_; }
  DType dtype() const { return dtype_; }

  void operator()(uint64_t first, size_t count, std::byte* out) const {
    const auto stored_width = static_cast<uint64_t>(track_.width());
    const uint64_t width = list_.empty() ? stored_width : list_.size();
    const size_t size = SizeOf(dtype_);
    auto run = std::ranges::upper_bound(runs_, first / width, {}, &Run::first) - 1;
    const Track::Block* open = nullptr;
    TensorPtr matrix;
    for (const uint64_t end = first + count; first < end; ++run) {
      const uint64_t until = std::min(end, (run + 1 == runs_.end() ? rows_ : run[1].first) * width);
      if (std::exchange(open, run->place.block) != run->place.block) matrix = OpenMatrix(*open);
      if (matrix->dtype() != dtype_)
        Fail("{}: stores one tensor in two types; dump it again", open->instance->run->origin);
      const uint64_t start = (run->place.row + first / width - run->first) * stored_width;
      if (list_.empty()) {
        matrix->Read(start + first % width, until - first, out);
      } else {
        const uint64_t rows = (until - 1) / width - first / width + 1;
        std::vector<std::byte> stored(rows * stored_width * size);
        std::vector<std::byte> picked(rows * width * size);
        matrix->Read(start, rows * stored_width, stored.data());
        const auto pick = size == 1   ? PickColumns<uint8_t>
                          : size == 2 ? PickColumns<uint16_t>
                          : size == 4 ? PickColumns<uint32_t>
                                      : PickColumns<uint64_t>;
        pick(stored.data(), stored_width, rows, list_, picked.data());
        std::memcpy(out, picked.data() + first % width * size, (until - first) * size);
      }
      out += (until - first) * size;
      first = until;
    }
  }

 private:
  struct Run {
    RowPlace place;
    uint64_t first = 0;  // Of the view's rows.
  };

  const Track& track_;
  DType dtype_;                 // A dump may store a tensor in a wider type than it had.
  std::vector<uint32_t> list_;  // It is empty for all columns.
  std::vector<Run> runs_;
  uint64_t rows_ = 0;
};

}  // namespace

const Track::Block* Track::In(uint32_t pass) const {
  const auto found =
      std::ranges::lower_bound(blocks, pass, {}, [](const Block& block) { return block.instance->pass; });
  return found != blocks.end() && found->instance->pass == pass ? &*found : nullptr;
}

Side::Side(const Graph& own, const TokenSide& paired, TokenKind kind)
    : graph(&own), tokens(&paired), varies(FindVarying(own, paired)) {
  for (uint32_t node = 0; node < own.nodes.size(); ++node) {
    first_track.push_back(static_cast<uint32_t>(tracks.size()));
    if (!IsComplex(*own.nodes[node].value().dtype())) AddTracks(node, kind, *this);
  }
  first_track.push_back(static_cast<uint32_t>(tracks.size()));
}

std::optional<RowPlace> Side::Find(const Track& track, uint32_t token) const {
  if (track.IsWhole()) return token == 0 ? std::optional(RowPlace{track.blocks.data()}) : std::nullopt;
  const Token& own = tokens->paired[token];
  const Track::Block* block = track.In(own.pass);
  if (block == nullptr) return std::nullopt;
  const Rows rows = block->reading.rows;
  const uint32_t row = rows == Rows::kTexts    ? own.end
                       : rows == Rows::kParts  ? own.part_end
                       : rows == Rows::kTokens ? own.index
                                               : own.index % static_cast<uint32_t>(tokens->batches[own.pass].length);
  return row == kNoIndex ? std::nullopt : std::optional(RowPlace{block, row * static_cast<uint64_t>(track.inner())});
}

TensorPtr Side::View(const Track& track, const std::vector<uint32_t>& rows, const Columns& columns) const {
  ViewReader reader(*this, track, rows, columns);
  const bool is_permuted = !std::ranges::is_sorted(track.blocks[0].reading.order);
  const Shape shape = {static_cast<int64_t>(reader.rows()), columns.size()};
  const DType dtype = reader.dtype();
  return Computed(dtype, shape, is_permuted ? Access::kScattered : Access::kRandom, std::move(reader));
}

TensorPtr OpenMatrix(const Track::Block& block) {
  const Reading& reading = block.reading;
  const TensorPtr tensor = block.instance->Open();
  return std::ranges::is_sorted(reading.order) ? tensor : Permuted(Reshaped(tensor, reading.shape), reading.order);
}

TensorPtr AsInstance(const Track::Block& block, const TensorPtr& matrix) {
  const Reading& reading = block.reading;
  if (std::ranges::is_sorted(reading.order)) return matrix;
  Shape permuted;
  std::vector<size_t> back(reading.order.size());
  for (const size_t axis : reading.order) {
    back[axis] = permuted.size();
    permuted.push_back(reading.shape[axis]);
  }
  return Permuted(Reshaped(matrix, permuted), back);
}

}  // namespace opdiff::port
