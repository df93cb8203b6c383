#include "measure/memo.h"

#include <gtest/gtest.h>

#include <atomic>

#include "tensor/strided.h"

namespace opdiff {
namespace {

// It holds the bytes 0, 1, 2 and so on, in steps of `step`.
class CountedSource final : public ByteSource {
 public:
  CountedSource(std::string name, int step, bool is_file) : name_(std::move(name)), step_(step), is_file_(is_file) {}

  const std::string& name() const override { return name_; }
  uint64_t size_bytes() const override { return 1 << 16; }
  bool is_file() const override { return is_file_; }
  int reads() const { return reads_; }

 private:
  void ReadChecked(uint64_t offset, size_t count, void* out) const override {
    ++reads_;
    for (size_t i = 0; i < count; ++i) static_cast<uint8_t*>(out)[i] = (offset + i) * step_ % 101;
  }

  std::string name_;
  int step_;
  bool is_file_;
  mutable std::atomic<int> reads_ = 0;
};

auto Figures(const Metrics& metrics) {
  return std::tuple(metrics.elements, metrics.distance, metrics.target_norm, metrics.golden_norm,
                    metrics.worst_row_error, metrics.typical_row_error);
}

TEST(MeasureMemo, ReadsARecurringPairOnce) {
  const auto source = std::make_shared<CountedSource>("a", 1, true);
  WorkerPool pool(1);
  MeasureMemo memo;
  for (int token = 0; token < 5; ++token) {
    const TensorPtr target = MakeStridedTensor(source, {.dtype = DType::kUInt8, .shape = {32, 32}});
    const TensorPtr golden = MakeStridedTensor(source, {.dtype = DType::kUInt8, .shape = {32, 32}, .offset_bytes = 8});
    EXPECT_GT(memo.Measure(*target, *golden, kForJudge, pool, nullptr).distance, 0);
  }
  EXPECT_EQ(source->reads(), 2);
}

TEST(MeasureMemo, TakesNoPairForAnother) {
  std::vector<TensorPtr> tensors;
  // Sources in memory may share a name.
  for (const auto& [name, step, is_file] :
       {std::tuple("a", 1, true), {"b", 2, true}, {"a", 3, false}, {"a", 5, false}}) {
    const auto source = std::make_shared<CountedSource>(name, step, is_file);
    for (const StridedLayout& layout :
         std::vector<StridedLayout>{{.dtype = DType::kInt16, .shape = {32, 32}},
                                    {.dtype = DType::kInt16, .shape = {512, 2}},
                                    {.dtype = DType::kUInt8, .shape = {32, 32}},
                                    {.dtype = DType::kInt16, .shape = {32, 32}, .strides = {1, 32}},
                                    {.dtype = DType::kInt16, .shape = {32, 32}, .offset_bytes = 2},
                                    {.dtype = DType::kInt16, .shape = {32, 32}, .big_endian = true}})
      tensors.push_back(MakeStridedTensor(source, layout));
  }
  WorkerPool pool(1);
  MeasureMemo memo;
  for (const TensorPtr& target : tensors) {
    for (const TensorPtr& golden : tensors) {
      ASSERT_EQ(Figures(memo.Measure(*target, *golden, kForJudge, pool, nullptr)),
                Figures(Measure(*target, *golden, kForJudge, pool)));
    }
  }
}

}  // namespace
}  // namespace opdiff
