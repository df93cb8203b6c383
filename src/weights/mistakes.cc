#include "weights/mistakes.h"

#include <cmath>
#include <functional>

#include "base/format.h"
#include "weights/corner.h"
#include "weights/lines.h"

namespace opdiff::weights {
namespace {

constexpr uint64_t kRows = 32;
constexpr uint64_t kColumns = 256;
// Undoing a mistake leaves at most this share of the error, and at most the noise of two bits.
constexpr double kMostLeft = 0.45;

using Numbers = std::function<double(uint64_t row, uint64_t column)>;

double ErrorOf(const Numbers& numbers, const Corner& golden) {
  double errors = 0;
  double squares = 0;
  for (uint64_t row = 0; row < golden.rows; ++row) {
    for (uint64_t column = 0; column < golden.columns; ++column) {
      errors += std::pow(numbers(row, column) - golden.At(row, column), 2);
      squares += std::pow(golden.At(row, column), 2);
    }
  }
  return std::sqrt(errors / squares);
}

// Keeps the description that leaves the least error.
class Trials {
 public:
  Trials(const Corner& golden, const Numbers& as_stored)
      : golden_(golden), least_(kMostLeft * std::fmin(1, ErrorOf(as_stored, golden))) {}

  void Try(const Numbers& mended, Pattern pattern, const std::string& words) {
    const double error = ErrorOf(mended, golden_);
    if (!(error < least_)) return;
    // An equal error does not replace a plainer description.
    least_ = error * 0.99;
    best_ = {pattern, words, Symptom::kMisconverted};
  }

  const std::optional<Description>& best() const { return best_; }

 private:
  const Corner& golden_;
  double least_;
  std::optional<Description> best_;
};

// Where code i should be read from, among `window` neighbours.
struct Packing {
  uint64_t window;
  uint64_t (*place)(uint64_t);
  std::string_view words;
};

constexpr uint64_t Apart(uint64_t i, uint64_t window) { return i / 2 + i % 2 * (window / 2); }
constexpr uint64_t Together(uint64_t i, uint64_t window) { return i % (window / 2) * 2 + i / (window / 2); }

constexpr std::string_view kSwapped = "swapped nibbles: the two codes of each byte have changed places";
constexpr std::string_view kNeighbours =
    "wrong order of nibbles: neighbours share a byte where the halves of a block should, or the other way round";
constexpr std::string_view kInWord =
    "wrong order of nibbles: the codes of each word are not in the order that this format has";
constexpr Packing kPackings[] = {
    {2, [](uint64_t i) { return i ^ 1; }, kSwapped},
    {16, [](uint64_t i) { return i ^ 8; }, kSwapped},
    {32, [](uint64_t i) { return i ^ 16; }, kSwapped},
    {64, [](uint64_t i) { return i ^ 32; }, kSwapped},
    {32, [](uint64_t i) { return Apart(i, 32); }, kNeighbours},
    {32, [](uint64_t i) { return Together(i, 32); }, kNeighbours},
    {8, [](uint64_t i) { return Apart(i, 8); }, kInWord},
    {8, [](uint64_t i) { return Together(i, 8); }, kInWord},
    {8, [](uint64_t i) { return 7 - i; }, kInWord},
};

// The target with the scale that fits each run of its codes best.
std::vector<double> Refitted(const Numbers& stored, const Corner& golden) {
  constexpr uint64_t kRun = 16;
  std::vector<double> numbers;
  for (uint64_t row = 0; row < golden.rows; ++row) {
    for (uint64_t first = 0; first < golden.columns; first += kRun) {
      const uint64_t end = std::min(first + kRun, golden.columns);
      double along = 0;
      double squares = 0;
      for (uint64_t column = first; column < end; ++column) {
        along += stored(row, column) * golden.At(row, column);
        squares += stored(row, column) * stored(row, column);
      }
      for (uint64_t column = first; column < end; ++column)
        numbers.push_back(squares > 0 ? stored(row, column) * along / squares : 0);
    }
  }
  return numbers;
}

}  // namespace

std::optional<Description> DescribeCodes(const QuantizedTensor& target, const Tensor& golden) {
  const Corner expected(golden, kRows, kColumns);
  const CodeFormat& format = target.format();
  std::vector<std::vector<Coded>> coded(expected.rows);
  for (uint64_t row = 0; row < expected.rows; ++row)
    coded[row] = target.ReadCoded(row * expected.width, expected.columns);
  const auto with = [&](const std::function<void(CodeGrid&)>& change) -> Numbers {
    return [&, change](uint64_t row, uint64_t column) {
      CodeGrid grid = coded[row][column].grid;
      change(grid);
      return grid.Of(format.Level(coded[row][column].code));
    };
  };
  const Numbers stored = with([](CodeGrid&) {});
  Trials trials(expected, stored);
  const int half = 1 << (format.bits - 1);
  for (const int steps : {1, -1, 2, -2, half, -half}) {
    trials.Try(with([&](CodeGrid& grid) { grid.zero -= static_cast<float>(steps); }), Pattern::kOffset,
               Format("wrong zero point: each is {} too {}", std::abs(steps), steps > 0 ? "high" : "low"));
  }
  trials.Try(with([](CodeGrid& grid) { grid.scale = 1 / grid.scale; }), Pattern::kScale,
             "inverted scale: it is right if its codes are divided by its scales");
  trials.Try(with([&](CodeGrid& grid) { grid.scale /= format.global_scale * format.global_scale; }), Pattern::kScale,
             "inverted scale: it is right with the reciprocal of its global scale");
  for (const Packing& packing : format.bits == 4 ? std::span<const Packing>(kPackings) : std::span<const Packing>()) {
    const auto place = [&](uint64_t at) {
      return at / packing.window * packing.window + packing.place(at % packing.window);
    };
    const auto try_from = [&](const std::function<Coded(uint64_t, uint64_t)>& from) {
      // The zero points may be packed in the same way.
      for (const bool zero_too : {false, true}) {
        trials.Try(
            [&](uint64_t row, uint64_t column) {
              const Coded other = from(row, column);
              CodeGrid grid = coded[row][column].grid;
              if (zero_too) grid.zero = other.grid.zero;
              return grid.Of(format.Level(other.code));
            },
            Pattern::kPermutation, std::string(packing.words));
      }
    };
    if (expected.columns % packing.window == 0)
      try_from([&](uint64_t row, uint64_t column) { return coded[row][place(column)]; });
    if (expected.rows % packing.window == 0)
      try_from([&](uint64_t row, uint64_t column) { return coded[place(row)][column]; });
  }
  if (trials.best()) return trials.best();
  const Corner own(target, kRows, kColumns);
  double along = 0;
  double squares = 0;
  for (size_t i = 0; i < own.numbers.size(); ++i) {
    along += static_cast<double>(own.numbers[i]) * expected.numbers[i];
    squares += static_cast<double>(own.numbers[i]) * own.numbers[i];
  }
  trials.Try([&](uint64_t row, uint64_t column) { return own.At(row, column) * along / squares; }, Pattern::kScale,
             Format("wrong scale: its codes are right, but all its scales are {:.3g} times what they should be",
                    squares / along));
  if (trials.best()) return trials.best();
  const std::vector<double> refitted = Refitted(stored, expected);
  trials.Try([&](uint64_t row, uint64_t column) { return refitted[row * expected.columns + column]; }, Pattern::kScale,
             "wrong scales: its codes are right, but its scales are not the ones that they were made with");
  return trials.best();
}

std::optional<Description> DescribeRows(const Tensor& target, const Tensor& golden) {
  constexpr uint64_t kLargestHead = 512;
  if (target.shape().size() != 2) return std::nullopt;
  const Corner own(target, kLargestHead, kRows);
  const Corner expected(golden, kRows, kRows);
  Trials trials(expected, [&](uint64_t row, uint64_t column) { return own.At(row, column); });
  for (const RowOrder& order : RotaryOrders(target.shape()[0])) {
    trials.Try(
        [&](uint64_t row, uint64_t column) { return own.At(order.SourceOf(static_cast<int64_t>(row)), column); },
        Pattern::kPermutation,
        order.outer == 2
            ? Format("RoPE's permutation is missing: it is right if the halves of each head of {} rows are interleaved",
                     2 * order.inner)
            : Format(
                  "RoPE's permutation is one too many: it is right if each head of {} rows is taken apart into halves",
                  2 * order.outer));
  }
  return trials.best();
}

bool Holds(const Tensor& target, const Tensor& other) {
  // The gains of any two norms are alike.
  constexpr double kSameVector = 0.01;
  const Corner own(target, 2, kColumns);
  return ErrorOf([&](uint64_t row, uint64_t column) { return own.At(row, column); }, Corner(other, 2, kColumns)) <
         (target.shape().size() < 2 ? kSameVector : kMostLeft);
}

}  // namespace opdiff::weights
