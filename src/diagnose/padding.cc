#include "diagnose/padding.h"

#include <algorithm>
#include <cstring>

#include "base/text.h"
#include "opdiff/error.h"
#include "run/operators.h"
#include "tensor/blocks.h"
#include "tensor/derived.h"
#include "tensor/mask.h"

namespace opdiff {

// A mask is [samples, tokens], or [samples, heads, queries, tokens]. A token is padding if no query may see it.
Padding::Mask Padding::Read(const Run& run, const Value& value) try {
  const Shape& shape = value.shape();
  Mask mask{std::vector<bool>(static_cast<size_t>(shape[0] * shape.back()), true), shape[0], shape.back(),
            shape.size() > 2 ? shape[2] : 0};
  const bool additive = shape.size() > 2 && HoldsFloats(value);
  const auto tokens = static_cast<uint64_t>(mask.tokens);
  const uint64_t per_sample = value.elements() / static_cast<uint64_t>(mask.samples);
  ForEachBlock<double>(*run.open(value), [&](uint64_t first, const std::vector<double>& numbers) {
    for (uint64_t i = first; i < first + numbers.size(); ++i) {
      if (additive ? numbers[i - first] <= kShallowMask : numbers[i - first] == 0) continue;
      mask.padded[i / per_sample * tokens + i % tokens] = false;
      mask.end = std::max(mask.end, static_cast<int64_t>(i % tokens) + 1);
    }
  });
  mask.share = static_cast<double>(std::ranges::count(mask.padded, true)) / static_cast<double>(mask.padded.size());
  return mask;
} catch (const Error&) {
  return {};  // Measuring reports the file.
}

Padding::Padding(const Run& run) {
  if (run.detail != Detail::kElements || !run.has_parents) return;
  // A module is listed after what it encloses.
  std::vector<uint32_t> by_op(run.ops.size(), kNoIndex);
  for (size_t index = run.ops.size(); index-- > 0;) {
    const Operator& op = run.ops[index];
    if (op.parent != kNoIndex) by_op[index] = by_op[op.parent];
    const Value* given =
        op.kind == OpKind::kModule && by_op[index] == kNoIndex ? op.Find(Role::kInput, "attention_mask") : nullptr;
    if (given == nullptr || given->file.empty() || given->elements() == 0 || !given->dtype() ||
        IsComplex(*given->dtype()) || (given->shape().size() != 2 && given->shape().size() != 4))
      continue;
    by_op[index] = static_cast<uint32_t>(masks_.size());
    masks_.push_back(Read(run, *given));
  }
  // A mask that hides everything has another meaning.
  const auto pads = [](const Mask& mask) { return mask.share > 0 && mask.share < 1; };
  if (std::ranges::none_of(masks_, pads)) return;
  const std::vector<uint32_t> forward = ForwardRecords(run);
  for (const uint32_t op : forward)
    by_op_.push_back(op != kNoIndex && by_op[op] != kNoIndex && pads(masks_[by_op[op]]) ? by_op[op] : kNoIndex);
  for (size_t op = 0; op < by_op_.size(); ++op) {
    if (run.ops[op].phase == Phase::kParameterGradient) by_op_[op] = kNoIndex;
  }
}

std::vector<Padding::Axis> Padding::AxesOf(const Value& value) const {
  const Mask* mask = MaskAt(value.op);
  const Shape& shape = value.shape();
  if (mask == nullptr || value.role == Role::kParameter || !HoldsFloats(value) || shape.size() < 2 ||
      value.elements() == 0)
    return {};
  const auto stride = [&](size_t axis) {
    return CountElements(Shape(shape.begin() + static_cast<ptrdiff_t>(axis) + 1, shape.end())).value();
  };
  const int64_t samples = mask->samples;
  const int64_t tokens = mask->tokens;
  const uint64_t per_sample = value.elements() / static_cast<uint64_t>(samples);
  if (shape[0] == samples * tokens && shape.size() <= 3) return {{stride(0), tokens, 0, per_sample}};
  if (shape.size() == 3 && shape[0] == tokens && shape[1] == samples && tokens != samples)
    return {{stride(0), tokens, 0, stride(1)}};
  // Heads may be folded into the first axis.
  std::vector<Axis> axes;
  for (size_t axis = 1; axis < shape.size() && shape.size() > 2 && shape[0] % samples == 0; ++axis) {
    // A static cache is longer than the mask, and a sliding one holds only the last tokens.
    const bool of_cache = axis == 2 && shape.size() == 4 && axes.empty() && Contains(value.slot, "cache");
    // The last axis holds tokens only in scores; elsewhere it is as long by chance.
    if (axis + 1 == shape.size() && axes.empty()) break;
    if (shape[axis] == tokens || of_cache) {
      axes.push_back({stride(axis), shape[axis], std::max<int64_t>(0, tokens - shape[axis]), per_sample});
    } else if (shape[axis] == mask->queries && mask->queries > 1 && mask->end >= mask->queries &&
               axis + 1 < shape.size()) {
      axes.push_back({stride(axis), shape[axis], mask->end - mask->queries, per_sample});
    }
  }
  return axes;
}

TensorPtr Padding::Without(const TensorPtr& tensor, const Value& value) const {
  const auto fill = [tensor, mask = MaskAt(value.op), axes = AxesOf(value)](uint64_t first, size_t count,
                                                                            std::byte* out) {
    tensor->Read(first, count, out);
    const size_t size = SizeOf(tensor->dtype());
    for (const Axis& axis : axes) {
      const uint64_t run = std::min(axis.stride, axis.sample_stride);
      for (uint64_t at = first, end = 0; at < first + count; at = end) {
        end = std::min(first + count, (at / run + 1) * run);
        const int64_t token = static_cast<int64_t>(at / axis.stride) % axis.length + axis.first;
        const int64_t sample = static_cast<int64_t>(at / axis.sample_stride) % mask->samples;
        if (token < mask->tokens && mask->padded[static_cast<size_t>(sample * mask->tokens + token)])
          std::memset(out + (at - first) * size, 0, (end - at) * size);
      }
    }
  };
  return Computed(tensor->dtype(), tensor->shape(), tensor->access(), fill);
}

}  // namespace opdiff
