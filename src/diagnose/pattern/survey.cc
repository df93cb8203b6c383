#include "diagnose/pattern/survey.h"
#include "tensor/mask.h"

#include <bit>
#include <cmath>

namespace opdiff::pattern {
namespace {

class Surveyor {
 public:
  explicit Surveyor(const Subject& subject) : subject_(subject), shape_(subject.actual.shape()) {
    for (const int64_t length : shape_) {
      survey_.bad_positions.emplace_back(static_cast<uint64_t>(length) <= replay::kMaxHeld ? static_cast<size_t>(length)
                                                                                           : 0);
    }
  }

  void Add(const Element& element) {
    const double actual = element.actual;
    const double reference = element.reference;
    if (actual <= kPossiblyMask && reference <= kPossiblyMask) return;
    if (std::min(actual, reference) <= kPossiblyMask && subject_.rms < -kPossiblyMask / 100) {
      ++survey_.masks_differ;
      return MarkPosition(element.index);
    }
    if (!std::isfinite(actual) || !std::isfinite(reference)) {
      if (actual == reference || (std::isnan(actual) && std::isnan(reference))) return;
      if (survey_.nonfinite++ == 0) survey_.first_nonfinite = element;
      return;
    }
    const double difference = actual - reference;
    mantissas_ |= std::bit_cast<uint64_t>(actual);
    survey_.all.Add(difference, reference);
    if (std::abs(difference) <= subject_.noise * (std::abs(reference) + 2 * subject_.rms)) return;
    survey_.bad.Add(difference, reference);
    survey_.bad_zeros += actual == 0 ? 1 : 0;
    MarkPosition(element.index);
    std::vector<Element>& worst = survey_.worst;
    if (worst.size() == Survey::kWorstKept && element.SquaredError() <= worst.back().SquaredError()) return;
    const auto worse = [](const Element& a, const Element& b) { return a.SquaredError() > b.SquaredError(); };
    worst.insert(std::upper_bound(worst.begin(), worst.end(), element, worse), element);
    if (worst.size() > Survey::kWorstKept) worst.pop_back();
  }

  Survey Finish() && {
    constexpr int kMantissaBits = 52;
    survey_.mantissa_bits = kMantissaBits - std::min(std::countr_zero(mantissas_), kMantissaBits);
    return std::move(survey_);
  }

 private:
  void MarkPosition(uint64_t index) {
    for (size_t axis = shape_.size(); axis-- > 0;) {
      const auto length = static_cast<uint64_t>(shape_[axis]);
      if (!survey_.bad_positions[axis].empty()) survey_.bad_positions[axis][index % length] = true;
      index /= length;
    }
  }

  const Subject& subject_;
  const Shape& shape_;
  Survey survey_;
  uint64_t mantissas_ = 0;
};

}  // namespace

void Moments::Add(double difference, double reference) {
  count += 1;
  error += difference;
  error_squared += difference * difference;
  correlation += difference * reference;
  reference_squared += reference * reference;
}

Survey TakeSurvey(const Subject& subject) {
  Surveyor surveyor(subject);
  std::vector<double> actual(replay::kBlock);
  std::vector<double> reference(replay::kBlock);
  for (uint64_t first = 0; first < subject.actual.size(); first += replay::kBlock) {
    const size_t count = std::min<uint64_t>(replay::kBlock, subject.actual.size() - first);
    subject.actual.Fill(first, count, actual.data());
    subject.reference.Fill(first, count, reference.data());
    for (size_t i = 0; i < count; ++i) surveyor.Add({first + i, actual[i], reference[i]});
  }
  return std::move(surveyor).Finish();
}

std::string Coordinates(const Shape& shape, uint64_t index) {
  Shape place(shape.size());
  for (size_t axis = shape.size(); axis-- > 0; index /= static_cast<uint64_t>(shape[axis])) {
    place[axis] = static_cast<int64_t>(index % static_cast<uint64_t>(shape[axis]));
  }
  return ShapeText(place);
}

}  // namespace opdiff::pattern
