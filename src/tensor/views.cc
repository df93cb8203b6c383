#include "tensor/views.h"

#include <algorithm>
#include <cstring>
#include <stdexcept>

#include "tensor/derived.h"
#include "tensor/gather.h"

namespace opdiff {
namespace {

void Expect(bool holds, const char* rule) {
  if (!holds) throw std::logic_error(rule);
}

// In C order the result is rows, each of which is one row of every part in turn.
class ConcatenatedTensor final : public Tensor {
 public:
  ConcatenatedTensor(std::vector<TensorPtr> parts, size_t axis, const Shape& shape)
      : Tensor(parts[0]->dtype(), shape), parts_(std::move(parts)) {
    const int64_t inner = RowMajorStrides(shape)[axis];
    for (const TensorPtr& part : parts_) {
      starts_.push_back(starts_.back() + static_cast<uint64_t>(part->shape()[axis] * inner));
      access_ = std::max(access_, part->access());
    }
    if (access_ == Access::kRandom && starts_.back() < elements()) access_ = Access::kScattered;
  }

  Access access() const override { return access_; }

  void Read(uint64_t first, size_t count, std::byte* out) const override {
    constexpr size_t kElementsAtOnce = size_t{1} << 20;
    std::vector<std::byte> scratch;
    for (size_t done = 0; done < count; done += kElementsAtOnce) {
      const uint64_t end = first + std::min(count, done + kElementsAtOnce);
      for (size_t part = 0; part < parts_.size(); ++part) {
        ReadPart(part, first + done, end, out + done * SizeOf(dtype()), scratch);
      }
    }
  }

 private:
  // A part's share of a range is one range of the part, so it takes one read however short its rows are.
  void ReadPart(size_t part, uint64_t first, uint64_t end, std::byte* out, std::vector<std::byte>& scratch) const {
    const uint64_t row = starts_.back();
    const uint64_t start = starts_[part];
    const uint64_t width = starts_[part + 1] - start;
    const auto before = [&](uint64_t at) {
      return at / row * width + std::clamp(at % row, start, start + width) - start;
    };
    const uint64_t from = before(first);
    const uint64_t to = before(end);
    if (from == to) return;
    const size_t element_bytes = SizeOf(dtype());
    const auto place = [&](uint64_t at) {
      return out + (at / width * row + start + at % width - first) * element_bytes;
    };
    if (from / width == (to - 1) / width) return parts_[part]->Read(from, to - from, place(from));
    scratch.resize(std::max(scratch.size(), (to - from) * element_bytes));
    parts_[part]->Read(from, to - from, scratch.data());
    for (uint64_t at = from; at < to;) {
      const uint64_t run = std::min(to - at, width - at % width);
      std::memcpy(place(at), scratch.data() + (at - from) * element_bytes, run * element_bytes);
      at += run;
    }
  }

  std::vector<TensorPtr> parts_;
  std::vector<uint64_t> starts_{0};  // Of each part within a row, and then the row's length.
  Access access_ = Access::kRandom;
};

}  // namespace

TensorPtr Reshaped(const TensorPtr& tensor, Shape shape) {
  if (shape == tensor->shape()) return tensor;
  Expect(CountElements(shape).value_or(UINT64_MAX) <= tensor->elements(), "a new shape cannot add elements");
  return Computed(tensor->dtype(), std::move(shape), tensor->access(),
                  [=](uint64_t first, size_t count, std::byte* out) { tensor->Read(first, count, out); });
}

TensorPtr Permuted(const TensorPtr& tensor, const std::vector<size_t>& order) {
  const Gathering old = GatheringOf(tensor);
  Expect(order.size() == old.axes.size(), "a permutation names every axis");
  Gathering gathering{old.stored};
  for (const size_t axis : order) gathering.axes.push_back(old.axes.at(axis));
  return Gathered(std::move(gathering));
}

TensorPtr Sliced(const TensorPtr& tensor, size_t axis, int64_t start, int64_t size) {
  Expect(start >= 0 && size >= 0 && size <= tensor->shape().at(axis) - start, "a slice lies within its tensor");
  if (size == tensor->shape()[axis]) return tensor;
  Gathering gathering = GatheringOf(tensor);
  gathering.axes[axis].start += static_cast<uint64_t>(start);
  gathering.axes[axis].size = static_cast<uint64_t>(size);
  return Gathered(std::move(gathering));
}

bool CanCrop(const Shape& whole, const Shape& part) {
  return std::ranges::equal(whole, part, [](int64_t size, int64_t kept) { return kept >= 0 && kept <= size; });
}

TensorPtr Cropped(const TensorPtr& tensor, const Shape& shape) {
  Expect(CanCrop(tensor->shape(), shape), "a crop lies within its tensor");
  TensorPtr cropped = tensor;
  for (size_t axis = 0; axis < shape.size(); ++axis) cropped = Sliced(cropped, axis, 0, shape[axis]);
  return cropped;
}

TensorPtr Concatenated(std::vector<TensorPtr> parts, size_t axis) {
  Shape shape = parts.at(0)->shape();
  int64_t size = 0;
  for (const TensorPtr& part : parts) {
    shape.at(axis) = part->shape().at(axis);
    Expect(part->dtype() == parts[0]->dtype() && part->shape() == shape, "parts differ only along their axis");
    size += shape[axis];
  }
  if (parts.size() == 1) return parts[0];
  shape[axis] = size;
  return std::make_shared<ConcatenatedTensor>(std::move(parts), axis, shape);
}

TensorPtr Padded(const TensorPtr& tensor, size_t axis, int64_t before, int64_t size) {
  const int64_t after = size - before - tensor->shape().at(axis);
  Expect(before >= 0 && after >= 0, "padding cannot cut");
  const size_t element_bytes = SizeOf(tensor->dtype());
  const auto zeros = [&](int64_t indices) {
    Shape shape = tensor->shape();
    shape[axis] = indices;
    return Computed(tensor->dtype(), shape, Access::kRandom,
                    [=](uint64_t, size_t count, std::byte* out) { std::memset(out, 0, count * element_bytes); });
  };
  return before + after == 0 ? tensor : Concatenated({zeros(before), tensor, zeros(after)}, axis);
}

}  // namespace opdiff
