#pragma once

#include <vector>

#include "run/run.h"

namespace opdiff {

// The tokens that only fill up a batch. Such a token may attend to nothing, and each kernel fills its row in its own
// way. No real token reads it, so its rows are left out of an error. With the mask [[1, 1], [0, 1]], those are [1, 0,
// :] of hidden states, [1, :, 0, :] of keys, and [2, :] once the tokens are flattened.
class Padding {
 public:
  Padding() = default;
  // It reads the attention_mask of the outermost module around each operator, if the run has elements.
  explicit Padding(const Run& run);

  // The share of the tokens that are padding, where this operator of the run works.
  double ShareAt(uint32_t op) const { return MaskAt(op) != nullptr ? MaskAt(op)->share : 0; }
  // Whether the value's shape shows which of its elements belong to padding.
  bool Fits(const Value& value) const { return !AxesOf(value).empty(); }
  // The tensor, which has the value's shape, with zeros there.
  TensorPtr Without(const TensorPtr& tensor, const Value& value) const;

 private:
  struct Mask {
    std::vector<bool> padded;  // By sample, then token.
    int64_t samples = 0;
    int64_t tokens = 0;
    int64_t queries = 0;  // They are the last tokens before `end`, after which a static cache is still empty.
    int64_t end = 0;
    double share = 0;
  };
  // Element i belongs to the token i / stride % length + first, of the sample i / sample_stride % samples.
  struct Axis {
    uint64_t stride = 0;
    int64_t length = 0;
    int64_t first = 0;
    uint64_t sample_stride = 0;
  };

  static Mask Read(const Run& run, const Value& value);
  const Mask* MaskAt(uint32_t op) const {
    return by_op_.empty() || by_op_[op] == kNoIndex ? nullptr : &masks_[by_op_[op]];
  }
  std::vector<Axis> AxesOf(const Value& value) const;

  std::vector<Mask> masks_;
  std::vector<uint32_t> by_op_;  // It is empty if nothing is padded.
};

}  // namespace opdiff
