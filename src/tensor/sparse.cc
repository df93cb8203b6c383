#include "tensor/sparse.h"

#include <algorithm>
#include <mutex>

#include "base/format.h"
#include "tensor/decode.h"
#include "tensor/derived.h"

namespace opdiff {
namespace {

[[noreturn]] void Reject(const std::string& source_name, const Shape& shape) {
  Fail("{}: the entries of a sparse tensor do not fit its shape {}; the file is damaged, so write it again",
       source_name, ShapeText(shape));
}

// Nothing if the shapes of the parts contradict each other.
std::optional<size_t> CountSparseAxes(const SparseParts& parts) {
  const Shape& values = parts.values->shape();
  if (!CountElements(parts.shape) || values.empty() || values.size() - 1 > parts.shape.size() ||
      !std::equal(values.rbegin(), values.rend() - 1, parts.shape.rbegin()) || !IsExact(parts.indices->dtype())) {
    return std::nullopt;
  }
  const size_t axes = parts.shape.size() - (values.size() - 1);
  const bool fits =
      parts.layout == SparseLayout::kCoordinates
          ? parts.indices->shape() == Shape{static_cast<int64_t>(axes), values[0]}
          : axes == 2 && parts.indices->shape() == Shape{values[0]} && IsExact(parts.starts->dtype()) &&
                parts.starts->shape() == Shape{parts.shape[parts.layout == SparseLayout::kCompressedRows ? 0 : 1] + 1};
  return fits ? std::optional(axes) : std::nullopt;
}

template <typename T>
void AddAs(const std::byte* addend, std::byte* sum, size_t size_bytes) {
  T a = 0;
  T b = 0;
  std::memcpy(&a, sum, size_bytes);
  std::memcpy(&b, addend, size_bytes);
  a += b;
  std::memcpy(sum, &a, size_bytes);
}

void AddNumber(DType dtype, const std::byte* addend, std::byte* sum) {
  if (dtype == DType::kFloat32) return AddAs<float>(addend, sum, sizeof(float));
  if (dtype == DType::kFloat64) return AddAs<double>(addend, sum, sizeof(double));
  if (dtype != DType::kBool) return AddAs<uint64_t>(addend, sum, SizeOf(dtype));
  *sum |= *addend;
}

class SparseTensor final : public Tensor {
 public:
  SparseTensor(SparseParts parts, size_t sparse_axes, std::string source_name)
      : Tensor(parts.values->dtype(), parts.shape),
        parts_(std::move(parts)),
        sparse_axes_(sparse_axes),
        source_name_(std::move(source_name)) {}

  void Read(uint64_t first, size_t count, std::byte* out) const override {
    if (count == 0) return;
    const size_t element_bytes = SizeOf(dtype());
    std::memset(out, 0, count * element_bytes);
    if (parts_.values->elements() == 0) return;
    Load();
    const uint64_t block = parts_.values->elements() / entries_.size();
    const DType part = Info(dtype()).part;
    const auto begin = std::lower_bound(entries_.begin(), entries_.end(), Entry{first - first % block, 0});
    for (auto entry = begin; entry != entries_.end() && entry->place < first + count; ++entry) {
      const uint64_t start = std::max(entry->place, first);
      const size_t size_bytes = (std::min(entry->place + block, first + count) - start) * element_bytes;
      const std::byte* from = &values_[(entry->index * block + start - entry->place) * element_bytes];
      std::byte* to = out + (start - first) * element_bytes;
      if (entry == begin || entry[-1].place != entry->place) {
        std::memcpy(to, from, size_bytes);
      } else {
        for (size_t at = 0; at < size_bytes; at += SizeOf(part)) AddNumber(part, from + at, to + at);
      }
    }
  }

 private:
  struct Entry {
    uint64_t place;  // Of its first element, in the dense tensor.
    uint64_t index;

    bool operator<(const Entry& other) const { return std::pair(place, index) < std::pair(other.place, other.index); }
  };

  // Doubles hold every valid index exactly.
  std::vector<double> Coordinates(size_t entries) const {
    std::vector<double> indices = ReadNumbers<double>(*parts_.indices, 0, parts_.indices->elements());
    if (parts_.layout == SparseLayout::kCoordinates) return indices;
    const std::vector<double> starts = ReadNumbers<double>(*parts_.starts, 0, parts_.starts->elements());
    if (starts.front() != 0 || starts.back() != static_cast<double>(entries) || !std::ranges::is_sorted(starts)) {
      Reject(source_name_, shape());
    }
    std::vector<double> lines;
    for (size_t line = 0; line + 1 < starts.size(); ++line) {
      lines.resize(static_cast<size_t>(starts[line + 1]), static_cast<double>(line));
    }
    const bool rows_first = parts_.layout == SparseLayout::kCompressedRows;
    indices.insert(rows_first ? indices.begin() : indices.end(), lines.begin(), lines.end());
    return indices;
  }

  void Load() const {
    const std::lock_guard lock(mutex_);
    if (!entries_.empty()) return;
    std::vector<Entry> entries(static_cast<size_t>(parts_.values->shape()[0]));
    const std::vector<double> coordinates = Coordinates(entries.size());
    const std::vector<int64_t> strides = RowMajorStrides(shape());
    for (size_t i = 0; i < entries.size(); ++i) {
      entries[i].index = i;
      for (size_t axis = 0; axis < sparse_axes_; ++axis) {
        const double coordinate = coordinates[axis * entries.size() + i];
        if (coordinate < 0 || coordinate >= static_cast<double>(shape()[axis])) Reject(source_name_, shape());
        entries[i].place += static_cast<uint64_t>(coordinate) * static_cast<uint64_t>(strides[axis]);
      }
    }
    std::sort(entries.begin(), entries.end());
    const auto same_place = [](const Entry& a, const Entry& b) { return a.place == b.place; };
    if (parts_.distinct && std::ranges::adjacent_find(entries, same_place) != entries.end()) {
      Reject(source_name_, shape());
    }
    values_.resize(parts_.values->size_bytes());
    parts_.values->Read(0, parts_.values->elements(), values_.data());
    entries_ = std::move(entries);
  }

  SparseParts parts_;
  size_t sparse_axes_;
  std::string source_name_;
  mutable std::mutex mutex_;
  mutable std::vector<Entry> entries_;  // By place.
  mutable std::vector<std::byte> values_;
};

}  // namespace

TensorPtr Densified(SparseParts parts, const std::string& source_name) {
  const auto sparse_axes = CountSparseAxes(parts);
  if (!sparse_axes) Reject(source_name, parts.shape);
  const DType part = Info(parts.values->dtype()).part;
  if (!parts.distinct && IsFloat(part) && SizeOf(part) < sizeof(float)) parts.values = Widened(parts.values);
  return std::make_shared<SparseTensor>(std::move(parts), *sparse_axes, source_name);
}

}  // namespace opdiff
