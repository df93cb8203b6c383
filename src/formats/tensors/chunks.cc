// Joins chunks by cutting the whole along an axis wherever no chunk is in the way, and then each slab likewise, until
// one place is left. A grid of 2 x 2 so becomes two rows, each of two chunks.
#include "formats/tensors/chunks.h"

#include <algorithm>
#include <cstring>
#include <span>

#include "base/format.h"
#include "base/limits.h"
#include "tensor/derived.h"
#include "tensor/views.h"

namespace opdiff {
namespace {

using Chunks = std::span<const Chunk*>;

class Lost final : public Tensor {
 public:
  Lost(DType dtype, Shape shape, std::string message) : Tensor(dtype, std::move(shape)), message_(std::move(message)) {}

  std::string_view message() const { return message_; }

  void Read(uint64_t /*first*/, size_t count, std::byte* /*out*/) const override {
    if (count > 0) throw Error(message_);
  }

 private:
  std::string message_;
};

int64_t EndOf(const Chunk& chunk, size_t axis) { return chunk.offsets[axis] + chunk.tensor->shape()[axis]; }

// Each read of a concatenation looks at all of its parts, so those of many ranks are joined as a tree.
TensorPtr ConcatenatedTree(std::vector<TensorPtr> parts, size_t axis) {
  constexpr size_t kBranches = 32;
  while (parts.size() > kBranches) {
    std::vector<TensorPtr> groups;
    for (size_t first = 0; first < parts.size(); first += kBranches) {
      const auto group = std::span(parts).subspan(first, std::min(kBranches, parts.size() - first));
      groups.push_back(Concatenated({group.begin(), group.end()}, axis));
    }
    parts = std::move(groups);
  }
  return Concatenated(std::move(parts), axis);
}

TensorPtr Agreed(const std::string& name, Chunks chunks) {
  const TensorPtr& model = chunks[0]->tensor;
  if (chunks.size() == 1) return model;
  std::vector<Chunk> replicas;
  Access access = Access::kRandom;
  for (const Chunk* chunk : chunks) {
    replicas.push_back(*chunk);
    access = std::max(access, chunk->tensor->access());
  }
  const auto read = [name, replicas = std::move(replicas)](uint64_t first, size_t count, std::byte* out) {
    constexpr size_t kElementsAtOnce = size_t{1} << 20;
    const size_t element_bytes = SizeOf(replicas[0].tensor->dtype());
    replicas[0].tensor->Read(first, count, out);
    const auto other = std::make_unique_for_overwrite<std::byte[]>(std::min(count, kElementsAtOnce) * element_bytes);
    for (const Chunk& replica : std::span(replicas).subspan(1)) {
      for (size_t done = 0; done < count; done += kElementsAtOnce) {
        const size_t piece = std::min(kElementsAtOnce, count - done);
        replica.tensor->Read(first + done, piece, other.get());
        if (std::memcmp(other.get(), out + done * element_bytes, piece * element_bytes) == 0) continue;
        Fail(
            "{} has replicas that differ, in {} and {}; keep the ranks in step or, if each has its own, leave it out "
            "with --ignore",
            name, replicas[0].file, replica.file);
      }
    }
  };
  return Computed(model->dtype(), model->shape(), access, read);
}

class Joiner {
 public:
  Joiner(const std::string& name, const Shape& shape) : name_(name), start_(shape.size()), end_(shape) {}

  // The chunks lie within the present box, and none is empty.
  TensorPtr Join(Chunks chunks, size_t depth) {
    if (chunks.empty()) FailHole(start_);
    if (depth > kMaxNesting) Fail("{} has chunks that nest over {} deep; save it again", name_, kMaxNesting);
    for (size_t axis = 0; axis < start_.size(); ++axis) {
      const std::vector<Chunks> slabs = Cut(chunks, axis);
      if (slabs.size() == 1) continue;
      const int64_t start = start_[axis];
      const int64_t end = end_[axis];
      std::vector<TensorPtr> parts;
      for (size_t i = 0; i < slabs.size(); ++i) {
        start_[axis] = slabs[i][0]->offsets[axis];
        end_[axis] = i + 1 < slabs.size() ? slabs[i + 1][0]->offsets[axis] : end;
        parts.push_back(Join(slabs[i], depth + 1));
      }
      start_[axis] = start;
      end_[axis] = end;
      return ConcatenatedTree(std::move(parts), axis);
    }
    const Chunk& first = *chunks[0];
    for (const Chunk* other : chunks) {
      if (other->offsets == first.offsets && other->tensor->shape() == first.tensor->shape()) continue;
      Fail("{} has chunks that overlap or interlock, near {} in {} and {} in {}; keep only the files of one save",
           name_, ShapeText(first.offsets), first.file, ShapeText(other->offsets), other->file);
    }
    return Agreed(name_, chunks);
  }

 private:
  std::vector<Chunks> Cut(Chunks chunks, size_t axis) const {
    std::ranges::stable_sort(chunks, {}, [&](const Chunk* chunk) { return chunk->offsets[axis]; });
    std::vector<Chunks> slabs;
    size_t first = 0;
    int64_t reach = start_[axis];
    for (size_t i = 0; i <= chunks.size(); ++i) {
      const int64_t next = i < chunks.size() ? chunks[i]->offsets[axis] : end_[axis];
      if (next > reach) {
        Shape place = start_;
        place[axis] = reach;
        FailHole(place);
      }
      if (next == reach && i > first) {
        slabs.push_back(chunks.subspan(first, i - first));
        first = i;
      }
      if (i < chunks.size()) reach = std::max(reach, EndOf(*chunks[i], axis));
    }
    return slabs;
  }

  [[noreturn]] void FailHole(const Shape& place) const {
    Fail("{} has a hole, as no rank saved the element at {}; copy the files of all ranks, or save it again", name_,
         ShapeText(place));
  }

  const std::string& name_;
  Shape start_;
  Shape end_;
};

bool LiesWithin(const Chunk& chunk, const Shape& shape) {
  if (chunk.offsets.size() != shape.size() || chunk.tensor->shape().size() != shape.size()) return false;
  for (size_t axis = 0; axis < shape.size(); ++axis) {
    if (chunk.offsets[axis] < 0 || chunk.offsets[axis] > shape[axis] - chunk.tensor->shape()[axis]) return false;
  }
  return true;
}

}  // namespace

TensorPtr JoinChunks(const std::string& name, DType dtype, const Shape& shape, const std::vector<Chunk>& chunks) {
  try {
    std::vector<const Chunk*> filled;
    for (const Chunk& chunk : chunks) {
      if (chunk.tensor->elements() == 0) continue;
      if (chunk.tensor->dtype() != dtype || !LiesWithin(chunk, shape)) {
        Fail("{} is {} {}, but {} has a chunk of {} {} at {}; keep only the files of one save", name, Name(dtype),
             ShapeText(shape), chunk.file, Name(chunk.tensor->dtype()), ShapeText(chunk.tensor->shape()),
             ShapeText(chunk.offsets));
      }
      filled.push_back(&chunk);
    }
    // An empty tensor is never read.
    return CountElements(shape) == 0 ? LostTensor(dtype, shape, "") : Joiner(name, shape).Join(filled, 0);
  } catch (const Error& error) {
    return LostTensor(dtype, shape, error.what());
  }
}

TensorPtr LostTensor(DType dtype, Shape shape, std::string message) {
  return std::make_shared<Lost>(dtype, std::move(shape), std::move(message));
}

std::string_view WhyLost(const Tensor& tensor) {
  const auto* lost = dynamic_cast<const Lost*>(&tensor);
  return lost != nullptr ? lost->message() : std::string_view();
}

}  // namespace opdiff
