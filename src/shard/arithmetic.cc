#include "shard/arithmetic.h"

#include <algorithm>
#include <cstring>

#include "base/fail.h"
#include "tensor/decode.h"
#include "tensor/derived.h"

namespace opdiff::shard {
namespace {

constexpr size_t kBlockElements = 64 << 10;

void AddBlock(const std::vector<TensorPtr>& terms, double divisor, DType dtype, uint64_t first, size_t count,
              std::byte* out) {
  std::vector<double> sum = ReadNumbers<double>(*terms[0], first, count);
  for (size_t term = 1; term < terms.size(); ++term) {
    const std::vector<double> more = ReadNumbers<double>(*terms[term], first, count);
    for (size_t i = 0; i < sum.size(); ++i) sum[i] += more[i];
  }
  for (double& number : sum) number /= divisor;
  if (dtype == DType::kFloat32) {
    const std::vector<float> narrow(sum.begin(), sum.end());
    std::memcpy(out, narrow.data(), narrow.size() * sizeof(float));
  } else {
    std::memcpy(out, sum.data(), sum.size() * sizeof(double));
  }
}

// Whether they are complex.
bool RequireOneKind(const std::vector<TensorPtr>& tensors) {
  for (const TensorPtr& tensor : tensors) {
    if (IsComplex(tensor->dtype()) == IsComplex(tensors[0]->dtype())) continue;
    Fail("one rank holds {} where another holds {}; dump all ranks from one run", Name(tensor->dtype()),
         Name(tensors[0]->dtype()));
  }
  return IsComplex(tensors[0]->dtype());
}

}  // namespace

TensorPtr Summed(std::vector<TensorPtr> terms, double divisor) {
  DType dtype = DType::kFloat32;
  Access access = Access::kRandom;
  for (const TensorPtr& term : terms) {
    if (IsExact(term->dtype()) || term->dtype() == DType::kFloat64) dtype = DType::kFloat64;
    access = std::max(access, term->access());
  }
  if (RequireOneKind(terms)) dtype = DType::kComplex128;
  Shape shape = terms[0]->shape();
  return Computed(dtype, std::move(shape), access,
                  [=, terms = std::move(terms)](uint64_t first, size_t count, std::byte* out) {
                    for (size_t done = 0; done < count; done += kBlockElements) {
                      AddBlock(terms, divisor, dtype, first + done, std::min(kBlockElements, count - done),
                               out + done * SizeOf(dtype));
                    }
                  });
}

TensorPtr Repeated(const TensorPtr& row, const Shape& shape) {
  return Computed(row->dtype(), shape, Access::kRandom, [=](uint64_t first, size_t count, std::byte* out) {
    const size_t size = SizeOf(row->dtype());
    const uint64_t start = first % row->elements();
    const size_t period = std::min<uint64_t>(count, row->elements());
    const size_t head = std::min<uint64_t>(period, row->elements() - start);
    row->Read(start, head, out);
    if (head < period) row->Read(0, period - head, out + head * size);
    for (size_t done = period; done < count; done += period)
      std::memcpy(out + done * size, out, std::min(period, count - done) * size);
  });
}

std::vector<TensorPtr> OfOneType(std::vector<TensorPtr> tensors) {
  RequireOneKind(tensors);
  if (std::ranges::any_of(tensors, [&](const TensorPtr& tensor) { return tensor->dtype() != tensors[0]->dtype(); })) {
    for (TensorPtr& tensor : tensors) tensor = AsFloat64(tensor);
  }
  return tensors;
}

}  // namespace opdiff::shard
