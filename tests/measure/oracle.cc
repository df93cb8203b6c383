#include "measure/oracle.h"

#include <gtest/gtest.h>

#include <algorithm>
#include <cmath>
#include <limits>

#include "measure/accumulator.h"
#include "measure/kernel.h"
#include "measure/measure.h"

namespace opdiff {
namespace {

// "finite", "nan", or the signs of the infinite parts.
std::string Kind(const Element& value) {
  if (std::isnan(value.real()) || std::isnan(value.imag())) return "nan";
  if (std::isfinite(value.real()) && std::isfinite(value.imag())) return "finite";
  const auto sign = [](long double part) { return std::isfinite(part) ? '0' : part > 0 ? '+' : '-'; };
  return {sign(value.real()), sign(value.imag())};
}

bool IsMask(const Element& t, const Element& g) {
  if (t.imag() != 0 || g.imag() != 0 || std::isnan(t.real()) || std::isnan(g.real())) return false;
  return std::min(t.real(), g.real()) <= -1.5e38 && std::max(t.real(), g.real()) <= -3e4;
}

long double Square(const Element& value) { return value.real() * value.real() + value.imag() * value.imag(); }

double FiniteModulus(const Element& value) {
  return std::isfinite(Square(value)) ? static_cast<double>(std::sqrt(Square(value))) : 0;
}

template <typename Real>
void AddRelativeError(const Element& target, const Element& golden, Metrics& metrics) {
  auto t = static_cast<Real>(target.real());
  auto g = static_cast<Real>(golden.real());
  const bool fits = Element(t) == target && Element(g) == golden;
  const Real epsilon = golden == Element() ? std::numeric_limits<Real>::epsilon() : 0;
  t += epsilon;
  g += epsilon;
  const Real error = fits ? std::abs((t - g) / g)
                          : static_cast<Real>(std::sqrt(Square(target - golden) / Square(golden + Element(epsilon))));
  metrics.max_relative_error = std::max<double>(metrics.max_relative_error, error);
  if (error < static_cast<Real>(0.001)) ++metrics.within_thousandth;
  if (error < static_cast<Real>(0.005)) ++metrics.within_five_thousandths;
}

// Counts the place, if it is one that the other metrics take as zero.
bool LeaveOut(const Element& t, const Element& g, bool skip_masks, Metrics& metrics) {
  if (skip_masks && IsMask(t, g)) {
    ++metrics.masked;
    return true;
  }
  const std::string target_kind = Kind(t);
  const std::string golden_kind = Kind(g);
  if (target_kind != "finite") ++metrics.target_nonfinite;
  if (golden_kind != "finite") ++metrics.golden_nonfinite;
  if (target_kind != golden_kind) ++metrics.nonfinite_mismatches;
  return target_kind != "finite" || golden_kind != "finite";
}

Metrics Oracle(const Array& target, const Array& golden, bool skip_masks) {
  const auto narrow = [](DType dtype) { return IsFloat(dtype) && dtype != DType::kFloat64; };
  const auto add_relative_error =
      narrow(target.dtype) && narrow(golden.dtype) ? AddRelativeError<float> : AddRelativeError<double>;
  Metrics metrics{.elements = target.values.size()};
  long double dot = 0, target_squares = 0, golden_squares = 0, difference_squares = 0, max_square = 0;
  for (size_t i = 0; i < target.values.size(); ++i) {
    Element t = target.values[i];
    Element g = golden.values[i];
    if (!skip_masks || !IsMask(t, g)) {
      metrics.target_magnitude = std::max(metrics.target_magnitude, FiniteModulus(t));
      metrics.golden_magnitude = std::max(metrics.golden_magnitude, FiniteModulus(g));
    }
    if (LeaveOut(t, g, skip_masks, metrics)) t = g = 0;
    if (t != g) ++metrics.differing;
    dot += (t * std::conj(g)).real();
    target_squares += Square(t);
    golden_squares += Square(g);
    difference_squares += Square(t - g);
    max_square = std::max(max_square, Square(t - g));
    add_relative_error(t, g, metrics);
  }
  metrics.target_norm = static_cast<double>(std::sqrt(target_squares));
  metrics.golden_norm = static_cast<double>(std::sqrt(golden_squares));
  metrics.distance = static_cast<double>(std::sqrt(difference_squares));
  metrics.cosine = static_cast<double>(dot / std::sqrt(target_squares) / std::sqrt(golden_squares));
  metrics.max_absolute_error = static_cast<double>(std::sqrt(max_square));
  return metrics;
}

Moments MomentsOf(const Values& values) {
  // Taken from the first element, so that 64-bit integers keep their last digits.
  const long double origin = !values.empty() && std::isfinite(values[0].real()) ? values[0].real() : 0;
  long double mean = 0, squares = 0;
  for (const Element& value : values) mean += value.real() - origin;
  mean /= values.size();
  for (const Element& value : values) squares += (value.real() - origin - mean) * (value.real() - origin - mean);
  return {static_cast<double>(origin + mean), static_cast<double>(std::sqrt(squares / values.size()))};
}

std::vector<long double> Distribution(const Values& values) {
  std::vector<long double> weights;
  for (const Element& value : values) weights.push_back(static_cast<double>(value.real()));
  const auto [least, greatest] = std::ranges::minmax(weights);
  long double sum = 0;
  for (long double& weight : weights) {
    sum += weight = std::max(least == greatest ? weight : (weight - least) / (greatest - least), 0x1p-23L);
  }
  for (long double& weight : weights) weight /= sum;
  return weights;
}

ExtraMetrics ExtraOracle(const Values& target, const Values& golden) {
  ExtraMetrics extra{.target = MomentsOf(target), .golden = MomentsOf(golden)};
  if (target.empty()) return extra;
  long double absolute = 0, ratios = 0, max_ratio = 0, divergence = 0;
  for (size_t i = 0; i < target.size(); ++i) {
    const long double error = std::sqrt(Square(target[i] - golden[i]));
    const long double divisor = std::sqrt(Square(golden[i]));
    absolute += error;
    if (!(divisor > 0x1p-52)) continue;
    const long double ratio = std::isinf(divisor) ? std::abs(Square(target[i]) / divisor - 1) : error / divisor;
    ratios += ratio;
    if (std::isnan(ratio) || ratio > max_ratio) max_ratio = ratio;
  }
  extra.absolute_error_sum = static_cast<double>(absolute);
  extra.ratio_error_sum = static_cast<double>(ratios);
  extra.max_ratio_error = static_cast<double>(max_ratio);
  extra.divergence = std::numeric_limits<double>::quiet_NaN();
  if (!std::isfinite(extra.target.mean) || !std::isfinite(extra.golden.mean)) return extra;
  const std::vector<long double> p = Distribution(target);
  const std::vector<long double> q = Distribution(golden);
  for (size_t i = 0; i < p.size(); ++i) divergence += p[i] * std::log(p[i] / q[i]);
  extra.divergence = static_cast<double>(divergence);
  return extra;
}

testing::AssertionResult Near(double actual, double expected, double bound) {
  const bool near = std::isfinite(expected) ? std::abs(actual - expected) <= bound
                                            : actual == expected || (std::isnan(actual) && std::isnan(expected));
  return near ? testing::AssertionSuccess() : testing::AssertionFailure() << actual << " should be " << expected;
}

void ExpectClose(const Metrics& actual, const Metrics& expected) {
  EXPECT_EQ(actual.elements, expected.elements);
  EXPECT_EQ(actual.differing, expected.differing);
  EXPECT_EQ(actual.within_thousandth, expected.within_thousandth);
  EXPECT_EQ(actual.within_five_thousandths, expected.within_five_thousandths);
  EXPECT_EQ(actual.target_nonfinite, expected.target_nonfinite);
  EXPECT_EQ(actual.golden_nonfinite, expected.golden_nonfinite);
  EXPECT_EQ(actual.nonfinite_mismatches, expected.nonfinite_mismatches);
  EXPECT_EQ(actual.masked, expected.masked);
  EXPECT_TRUE(Near(actual.target_norm, expected.target_norm, 1e-12 * expected.target_norm));
  EXPECT_TRUE(Near(actual.golden_norm, expected.golden_norm, 1e-12 * expected.golden_norm));
  EXPECT_TRUE(Near(actual.distance, expected.distance, 1e-12 * expected.distance));
  EXPECT_TRUE(Near(actual.cosine, expected.cosine, 2e-12));
  EXPECT_TRUE(Near(actual.max_absolute_error, expected.max_absolute_error, 1e-15 * expected.max_absolute_error));
  EXPECT_TRUE(Near(actual.max_relative_error, expected.max_relative_error, 1e-15 * expected.max_relative_error));
  EXPECT_TRUE(Near(actual.target_magnitude, expected.target_magnitude, 1e-15 * expected.target_magnitude));
  EXPECT_TRUE(Near(actual.golden_magnitude, expected.golden_magnitude, 1e-15 * expected.golden_magnitude));
}

void ExpectClose(const Moments& actual, const Moments& expected, double magnitude) {
  EXPECT_TRUE(Near(actual.mean, expected.mean, 1e-12 * magnitude));
  EXPECT_TRUE(Near(actual.deviation, expected.deviation, 1e-9 * expected.deviation));
}

void ExpectClose(const Metrics& metrics, const ExtraMetrics& expected) {
  const ExtraMetrics& actual = *metrics.extra;
  EXPECT_TRUE(Near(actual.absolute_error_sum, expected.absolute_error_sum, 1e-12 * expected.absolute_error_sum));
  EXPECT_TRUE(Near(actual.ratio_error_sum, expected.ratio_error_sum,
                   1e-12 * expected.ratio_error_sum + 3e-16 * static_cast<double>(metrics.elements)));
  EXPECT_TRUE(Near(actual.max_ratio_error, expected.max_ratio_error, 1e-15 * (1 + expected.max_ratio_error)));
  EXPECT_TRUE(Near(actual.divergence, expected.divergence, 1e-12 * (1 + expected.divergence)));
  ExpectClose(actual.target, expected.target, metrics.target_magnitude);
  ExpectClose(actual.golden, expected.golden, metrics.golden_magnitude);
}

}  // namespace

Metrics CheckAgainstOracle(const Array& target, const Array& golden, bool skip_masks) {
  const Metrics expected = Oracle(target, golden, skip_masks);
  const ExtraMetrics extra = ExtraOracle(target.values, golden.values);
  WorkerPool pool(1);
  Metrics actual;
  for (const Kernel& kernel : SupportedKernels()) {
    SCOPED_TRACE(testing::Message() << kernel.name << " kernel, " << Name(target.dtype) << " against "
                                    << Name(golden.dtype) << ", " << target.values.size() << " elements"
                                    << (skip_masks ? ", skipping masks" : ""));
    // Extras take in the masks, which the bound on a mean leaves out.
    const bool extras = !skip_masks;
    const MeasureOptions options{
        .skip_masks = skip_masks, .error_sums = extras, .moments = extras, .divergence = extras, .kernel = &kernel};
    actual = Measure(*target.ToTensor(), *golden.ToTensor(), options, pool);
    ExpectClose(actual, expected);
    if (extras) ExpectClose(actual, extra);
    Metrics lean = Measure(*target.ToTensor(), *golden.ToTensor(),
                           {.skip_masks = skip_masks, .ratios = false, .kernel = &kernel}, pool);
    if (IsExact(target.dtype) == IsExact(golden.dtype)) {
      lean.max_relative_error = actual.max_relative_error;
      lean.within_thousandth = actual.within_thousandth;
      lean.within_five_thousandths = actual.within_five_thousandths;
    }
    ExpectClose(lean, expected);
  }
  return actual;
}

}  // namespace opdiff
