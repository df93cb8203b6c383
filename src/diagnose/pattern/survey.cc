// One pass over a wrong tensor gathers what all the tests for a pattern need: the sums of its errors, its worst
// elements, and the positions along each axis that hold a bad one. If elements [0, 3] and [2, 3] of a matrix are bad,
// rows 0 and 2 and column 3 are marked.

#include "diagnose/pattern/survey.h"

#include <algorithm>
#include <bit>
#include <cmath>

#include "measure/accumulator.h"
#include "tensor/mask.h"

namespace opdiff::pattern {
namespace {

using replay::kBlock;

static_assert(kBlock % kKernelStep == 0);

class Surveyor {
 public:
  explicit Surveyor(const Subject& subject) : subject_(subject), shape_(subject.actual.shape()) {
    for (const int64_t length : shape_) {
      const size_t kept = static_cast<uint64_t>(length) <= replay::kMaxHeld ? static_cast<size_t>(length) : 0;
      survey_.bad_positions.emplace_back(kept);
      unmarked_.push_back(kept);
    }
  }

  Survey Run() && {
    for (first_ = 0; first_ < subject_.actual.size(); first_ += kBlock) {
      count_ = std::min<uint64_t>(kBlock, subject_.actual.size() - first_);
      subject_.actual.Fill(first_, count_, actual_.data());
      subject_.reference.Fill(first_, count_, reference_.data());
      for (size_t i = count_; i < Padded(count_); ++i) actual_[i] = reference_[i] = 0;
      AddBlock();
    }
    constexpr int kMantissaBits = 52;
    survey_.mantissa_bits = kMantissaBits - std::min(std::countr_zero(actual_bits_), kMantissaBits);
    return std::move(survey_);
  }

 private:
  void AddBlock() {
    const auto sort_out = [&] {
      return SupportedKernels().front().sort_out_noise(actual_.data(), reference_.data(), Padded(count_),
                                                       subject_.noise, 2 * subject_.rms, excess_.data());
    };
    NoiseSums sums = sort_out();
    size_t counted = count_;
    if (!std::isfinite(sums.all.error_squared) || sums.least <= kPossiblyMask) {
      for (size_t i = 0; i < count_; ++i) {
        if (!SetsAside({first_ + i, actual_[i], reference_[i]})) continue;
        actual_[i] = reference_[i] = 0;
        --counted;
      }
      sums = sort_out();
    }
    sums.all.count = static_cast<double>(counted);
    survey_.all.Add(sums.all);
    survey_.bad.Add(sums.bad);
    survey_.bad_zeros += sums.bad_zeros;
    actual_bits_ |= sums.actual_bits;
    if (sums.bad.count > 0) MarkBadPositions();
    if (sums.worst > least_kept_) KeepWorst();
  }

  // Counts a masked or non-finite element, which belongs in no sum. Returns false for any other.
  bool SetsAside(const Element& element) {
    const double actual = element.actual;
    const double reference = element.reference;
    if (actual <= kPossiblyMask && reference <= kPossiblyMask) return true;
    if (std::min(actual, reference) <= kPossiblyMask && subject_.rms < -kPossiblyMask / 100) {
      ++survey_.masks_differ;
      MarkElement(element.index);
      return true;
    }
    if (std::isfinite(actual) && std::isfinite(reference)) return false;
    const bool alike = actual == reference || (std::isnan(actual) && std::isnan(reference));
    if (!alike && survey_.nonfinite++ == 0) survey_.first_nonfinite = element;
    return true;
  }

  void Mark(size_t axis, uint64_t position) {
    if (unmarked_[axis] == 0 || survey_.bad_positions[axis][position]) return;
    survey_.bad_positions[axis][position] = true;
    --unmarked_[axis];
  }

  void MarkElement(uint64_t index) {
    for (size_t axis = shape_.size(); axis-- > 0; index /= static_cast<uint64_t>(shape_[axis]))
      Mark(axis, index % static_cast<uint64_t>(shape_[axis]));
  }

  // A row's first bad element marks all its axes. The others can add only columns, which are soon all marked.
  void MarkBadPositions() {
    if (shape_.empty()) return;
    const size_t last = shape_.size() - 1;
    const auto width = static_cast<uint64_t>(shape_[last]);
    for (size_t i = 0; i < count_;) {
      if (excess_[i++] == 0) continue;
      const uint64_t index = first_ + i - 1;
      MarkElement(index);
      uint64_t column = index % width + 1;
      const size_t row_end = std::min<uint64_t>(count_, i + width - column);
      for (; i < row_end && unmarked_[last] > 0; ++i, ++column) {
        if (excess_[i] != 0) Mark(last, column);
      }
      i = row_end;
    }
  }

  void KeepWorst() {
    const auto size = [](const Element& element) { return std::abs(element.actual - element.reference); };
    std::vector<Element>& worst = survey_.worst;
    for (size_t i = 0; i < count_; ++i) {
      if (excess_[i] <= least_kept_) continue;
      worst.insert(std::ranges::upper_bound(worst, excess_[i], std::greater(), size),
                   {first_ + i, actual_[i], reference_[i]});
      if (worst.size() > Survey::kWorstKept) worst.pop_back();
      if (worst.size() == Survey::kWorstKept) least_kept_ = size(worst.back());
    }
  }

  const Subject& subject_;
  const Shape& shape_;
  Survey survey_;
  std::vector<size_t> unmarked_;  // By axis.
  uint64_t actual_bits_ = 0;
  double least_kept_ = 0;  // An error must be above this to be among the worst.

  // The block in hand.
  uint64_t first_ = 0;
  size_t count_ = 0;
  std::vector<double> actual_ = std::vector<double>(kBlock);
  std::vector<double> reference_ = std::vector<double>(kBlock);
  std::vector<double> excess_ = std::vector<double>(kBlock);
};

}  // namespace

Survey TakeSurvey(const Subject& subject) { return Surveyor(subject).Run(); }

}  // namespace opdiff::pattern
