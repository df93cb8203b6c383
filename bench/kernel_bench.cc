// The speed of Measure on one core, counting the bytes of both tensors. Each case runs on a pair that stays in the
// cache and on one that comes from RAM. Measure's figures include copying each block, as reading a file would.

#include <benchmark/benchmark.h>
#include <zlib.h>

#include <bit>
#include <cstring>
#include <limits>
#include <random>
#include <string>

#include "base/format.h"
#include "formats/zip/deflate.h"
#include "measure/kernel.h"
#include "measure/measure.h"
#include "tensor/layout.h"
#include "tensor/strided.h"
#include "tensor/views.h"

namespace opdiff {
namespace {

using enum DType;

constexpr int64_t kCachedElements = 16 << 10;
constexpr int64_t kUncachedElements = 32 << 20;

enum class Fill { kOrdinary, kNan, kSomeNan, kHalfMasked };
constexpr const char* kFillNames[] = {"", ",nan", ",some_nan", ",masks"};

// Of the target. The golden is always dense.
enum class Storage { kDense, kTransposed, kChannelsLast, kSliced, kNc1hwc0, kFractalNz, kDeflated };
constexpr const char* kStorageNames[] = {"",         ",transposed", ",channels_last", ",sliced",
                                         ",NC1HWC0", ",FRACTAL_NZ", ",deflated"};

struct Case {
  DType target;
  DType golden;
  Fill fill = Fill::kOrdinary;
  bool extras = false;
  Storage storage = Storage::kDense;
};

// The stored bits of a number, cut rather than rounded. Only the widest dtypes take NaN and masks here.
uint64_t Encode(DType dtype, float value) {
  const auto bits = std::bit_cast<uint32_t>(value);
  switch (dtype) {
    case kFloat8E4M3FN:
      return (bits >> 20) - ((127 - 7) << 3);
    case kFloat16:
      return (bits >> 13) - ((127 - 15) << 10);
    case kBFloat16:
      return bits >> 16;
    case kFloat32:
      return bits;
    case kFloat64:
      return std::bit_cast<uint64_t>(static_cast<double>(value));
    case kComplex64:
      return uint64_t{bits} << 32 | bits;
    default:
      return static_cast<uint64_t>(value);
  }
}

// `elements` is a multiple of kCachedElements.
std::string MakeBytes(DType dtype, int64_t elements, Fill fill, unsigned seed) {
  std::mt19937 engine(seed);
  std::uniform_real_distribution<float> ordinary(1, 100);
  std::string piece;
  for (int64_t i = 0; i < kCachedElements; ++i) {
    float value = ordinary(engine);
    if (fill == Fill::kNan || (fill == Fill::kSomeNan && i % 100 == 0)) value = std::numeric_limits<float>::quiet_NaN();
    if (fill == Fill::kHalfMasked && i % 128 > i / 128) value = std::numeric_limits<float>::lowest();
    const uint64_t bits = Encode(dtype, value);
    piece.append(reinterpret_cast<const char*>(&bits), SizeOf(dtype));
  }
  std::string bytes;
  bytes.reserve(elements * SizeOf(dtype));
  for (int64_t done = 0; done < elements; done += kCachedElements) bytes += piece;
  return bytes;
}

// Unlike MemorySource, it cannot be measured in place.
class FileLike final : public ByteSource {
 public:
  explicit FileLike(std::string bytes) : memory_("memory", std::move(bytes)) {}

  const std::string& name() const override { return memory_.name(); }
  uint64_t size_bytes() const override { return memory_.size_bytes(); }

 private:
  void ReadChecked(uint64_t offset, size_t count, void* out) const override { memory_.Read(offset, count, out); }

  MemorySource memory_;
};

TensorPtr MakeTensor(DType dtype, Shape shape, std::string bytes) {
  return MakeStridedTensor(std::make_shared<FileLike>(std::move(bytes)), {dtype, std::move(shape)});
}

// A raw stream of pieces that each end on a byte, so that only one need be compressed.
TensorPtr Deflated(DType dtype, int64_t elements, Fill fill) {
  std::string plain = MakeBytes(dtype, kCachedElements, fill, 1);
  std::string piece(2 * plain.size(), '\0');
  z_stream stream{.next_in = reinterpret_cast<Bytef*>(plain.data()),
                  .avail_in = static_cast<uInt>(plain.size()),
                  .next_out = reinterpret_cast<Bytef*>(piece.data()),
                  .avail_out = static_cast<uInt>(piece.size())};
  deflateInit2(&stream, Z_DEFAULT_COMPRESSION, Z_DEFLATED, -MAX_WBITS, 8, Z_DEFAULT_STRATEGY);
  deflate(&stream, Z_FULL_FLUSH);
  piece.resize(stream.total_out);
  deflateEnd(&stream);
  std::string bytes;
  for (int64_t done = 0; done < elements; done += kCachedElements) bytes += piece;
  const ByteRange deflated = WholeOf(std::make_shared<MemorySource>("memory", std::move(bytes)));
  return MakeStridedTensor(MakeInflatedSource("memory", deflated, elements * SizeOf(dtype), 0), {dtype, {elements}});
}

TensorPtr MakeTarget(const Case& pair, int64_t elements) {
  const int64_t width = elements == kCachedElements ? 128 : 4096;
  const int64_t rows = elements / width;
  const int64_t side = elements == kCachedElements ? 16 : 64;
  const int64_t images = elements / (64 * side * side);
  const auto stored = [&](const Shape& shape) {
    return MakeTensor(pair.target, shape,
                      MakeBytes(pair.target, static_cast<int64_t>(*CountElements(shape)), pair.fill, 1));
  };
  switch (pair.storage) {
    case Storage::kTransposed:
      return Permuted(stored({width, rows}), {1, 0});
    case Storage::kChannelsLast:
      return Permuted(stored({images, side, side, 64}), {0, 3, 1, 2});
    case Storage::kSliced:  // As the query within a fused QKV.
      return Sliced(stored({rows, 3 * width}), 1, 0, width);
    case Storage::kNc1hwc0:
      return ConvertLayout(stored({images, 4, side, side, 16}),
                           {.from = Layout::kNc1hwc0, .shape = Shape{images, 64, side, side}}, "memory");
    case Storage::kFractalNz:
      return ConvertLayout(stored({width / 16, rows / 16, 16, 16}),
                           {.from = Layout::kFractalNz, .shape = Shape{rows, width}}, "memory");
    case Storage::kDeflated:
      return Deflated(pair.target, elements, pair.fill);
    default:
      return stored({elements});
  }
}

void Report(benchmark::State& state, uint64_t size_bytes) {
  state.counters["GB"] = {static_cast<double>(size_bytes) / 1e9, benchmark::Counter::kIsIterationInvariantRate};
}

void BM_Measure(benchmark::State& state, const Kernel* kernel, Case pair) {
  const int64_t elements = state.range(0);
  const TensorPtr target = MakeTarget(pair, elements);
  const TensorPtr golden = MakeTensor(pair.golden, {elements}, MakeBytes(pair.golden, elements, pair.fill, 2));
  const MeasureOptions options{.skip_masks = pair.fill == Fill::kHalfMasked,
                               .error_sums = pair.extras,
                               .moments = pair.extras,
                               .divergence = pair.extras,
                               .kernel = kernel};
  WorkerPool pool(1);
  for ([[maybe_unused]] auto _ : state) benchmark::DoNotOptimize(Measure(*target, *golden, options, pool));
  Report(state, target->size_bytes() + golden->size_bytes());
}

// The limit: the C library's vector loop looks at every byte of two equal buffers, and computes nothing.
void BM_PlainRead(benchmark::State& state) {
  const std::string target = MakeBytes(kFloat32, state.range(0), Fill::kOrdinary, 1);
  const std::string golden = MakeBytes(kFloat32, state.range(0), Fill::kOrdinary, 1);
  for ([[maybe_unused]] auto _ : state) {
    benchmark::DoNotOptimize(std::memcmp(target.data(), golden.data(), target.size()));
    benchmark::ClobberMemory();
  }
  Report(state, target.size() + golden.size());
}

void AtBothSizes(benchmark::internal::Benchmark* benchmark) {
  benchmark->Arg(kCachedElements)->Arg(kUncachedElements)->Unit(benchmark::kMicrosecond);
}

BENCHMARK(BM_PlainRead)->Name("plain_read")->Apply(AtBothSizes);

[[maybe_unused]] const bool kRegistered = [] {
  constexpr Case kCases[] = {
      {kFloat32, kFloat32},
      {kFloat16, kFloat32},
      {kBFloat16, kFloat32},
      {kBFloat16, kBFloat16},
      {kFloat8E4M3FN, kBFloat16},
      {kFloat32, kFloat64},
      {kFloat64, kFloat64},
      {kInt8, kInt8},
      {kInt64, kInt64},
      {kComplex64, kComplex64},
      {kFloat32, kFloat32, Fill::kNan},
      {kFloat32, kFloat32, Fill::kSomeNan},
      {kFloat32, kFloat32, Fill::kHalfMasked},
      {kFloat16, kFloat32, Fill::kOrdinary, true},
      {.target = kFloat32, .golden = kFloat32, .storage = Storage::kTransposed},
      {.target = kBFloat16, .golden = kFloat32, .storage = Storage::kTransposed},
      {.target = kFloat32, .golden = kFloat32, .storage = Storage::kChannelsLast},
      {.target = kFloat32, .golden = kFloat32, .storage = Storage::kSliced},
      {.target = kFloat16, .golden = kFloat32, .storage = Storage::kNc1hwc0},
      {.target = kFloat16, .golden = kFloat32, .storage = Storage::kFractalNz},
      {.target = kFloat32, .golden = kFloat32, .storage = Storage::kDeflated},
  };
  for (const Kernel& kernel : SupportedKernels()) {
    for (const Case& pair : kCases) {
      const std::string name = Format("{}/{},{}{}{}{}", kernel.name, Name(pair.target), Name(pair.golden),
                                      kFillNames[static_cast<int>(pair.fill)],
                                      kStorageNames[static_cast<int>(pair.storage)], pair.extras ? ",extras" : "");
      benchmark::RegisterBenchmark(name.c_str(), BM_Measure, &kernel, pair)->Apply(AtBothSizes);
    }
  }
  return true;
}();

}  // namespace
}  // namespace opdiff
