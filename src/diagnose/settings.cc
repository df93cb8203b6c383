#include "diagnose/settings.h"

#include <algorithm>
#include <cmath>
#include <cstring>
#include "base/format.h"
#include "base/text.h"
#include "diagnose/difference.h"
#include "opdiff/error.h"
#include "run/saved.h"
#include "tensor/blocks.h"
#include "tensor/mask.h"

namespace opdiff {
namespace {

// Whether the pattern spells the start of the text, up to a dot, a slash or the end. It backtracks to the last star
// only.
bool MatchesStart(std::string_view pattern, std::string_view text) {
  size_t p = 0;
  size_t t = 0;
  size_t star = std::string_view::npos;
  size_t star_text = 0;
  while (p < pattern.size() || (t < text.size() && text[t] != '.' && text[t] != '/')) {
    if (p < pattern.size() && pattern[p] == '*') {
      star = ++p;
      star_text = t;
    } else if (p < pattern.size() && t < text.size() && (pattern[p] == '?' || pattern[p] == text[t])) {
      ++p;
      ++t;
    } else if (star != std::string_view::npos && star_text < text.size()) {
      p = star;
      t = ++star_text;
    } else {
      return false;
    }
  }
  return true;
}

constexpr uint64_t kBlockElements = 16 << 10;

// The longest stretch of a pattern without a wildcard. Every name that matches holds it.
std::string_view LongestLiteral(std::string_view pattern) {
  std::string_view longest;
  for (size_t start = 0, end = 0; start < pattern.size(); start = end + 1) {
    end = std::min(pattern.find_first_of("*?", start), pattern.size());
    if (end - start > longest.size()) longest = pattern.substr(start, end - start);
  }
  return longest;
}

uint64_t CountOtherBits(const Tensor& target, const Tensor& golden) {
  if (target.dtype() != golden.dtype()) return target.elements();
  const size_t size = SizeOf(target.dtype());
  std::vector<std::byte> a(std::min(kBlockElements, target.elements()) * size);
  std::vector<std::byte> b(a.size());
  uint64_t differing = 0;
  for (uint64_t first = 0; first < target.elements(); first += kBlockElements) {
    const size_t count = std::min(kBlockElements, target.elements() - first);
    target.Read(first, count, a.data());
    golden.Read(first, count, b.data());
    if (std::memcmp(a.data(), b.data(), count * size) == 0) continue;
    for (size_t i = 0; i < count; ++i) differing += std::memcmp(&a[i * size], &b[i * size], size) != 0 ? 1 : 0;
  }
  return differing;
}

uint64_t CountNotClose(const Tensor& target, const Tensor& golden, double rtol, double atol) {
  const auto part = [](const Tensor& tensor, const std::vector<double>& numbers, size_t i, size_t which) {
    return IsComplex(tensor.dtype()) ? numbers[2 * i + which] : which == 0 ? numbers[i] : 0;
  };
  const auto modulus = [](double real, double imaginary) {
    return imaginary == 0 ? std::abs(real) : std::hypot(real, imaginary);
  };
  uint64_t outside = 0;
  ForEachBlock<double>(target, [&](uint64_t first, const std::vector<double>& t) {
    const size_t count = t.size() / (IsComplex(target.dtype()) ? 2 : 1);
    const std::vector<double> g = ReadNumbers<double>(golden, first, count);
    for (size_t i = 0; i < count; ++i) {
      if (BothMasks(part(target, t, i, 0), part(golden, g, i, 0))) continue;
      const double distance =
          modulus(part(target, t, i, 0) - part(golden, g, i, 0), part(target, t, i, 1) - part(golden, g, i, 1));
      outside += distance > atol + rtol * modulus(part(golden, g, i, 0), part(golden, g, i, 1)) ? 1 : 0;
    }
  });
  return outside;
}

// If every element is close, so are the extremes and the mean.
bool StatisticsClose(const ValuePair& pair, double rtol, double atol) {
  const double largest = std::max(std::abs(pair.golden->statistics[kMax].Number().value_or(0)),
                                  std::abs(pair.golden->statistics[kMin].Number().value_or(0)));
  for (const Statistic which : {kMax, kMin, kMean}) {
    const double target = pair.target->statistics[which].Number().value_or(0);
    const double golden = pair.golden->statistics[which].Number().value_or(0);
    if (!BothMasks(target, golden) &&
        std::abs(target - golden) > atol + rtol * (which == kMean ? largest : std::abs(golden)))
      return false;
  }
  return true;
}

}  // namespace

bool Matches(std::string_view pattern, std::string_view name) {
  while (!MatchesStart(pattern, name)) {
    const size_t dot = name.find_first_of("./");
    if (dot == std::string_view::npos) return false;
    name.remove_prefix(dot + 1);
  }
  return true;
}

std::vector<bool> Selection::Covered(const std::string& pattern, const MeasuredRuns& runs) {
  std::vector<bool> covered(runs.pairing.ops.size(), pattern.empty());
  if (pattern.empty()) return covered;
  const std::string_view literal = LongestLiteral(pattern);
  const auto matches = [&](std::string_view name) { return Contains(name, literal) && Matches(pattern, name); };
  for (const Run* run : {&runs.target, &runs.golden}) {
    // A paired operator goes by the target's name, and those that only the golden has are listed last.
    if (run == &runs.golden && covered.size() == runs.target.ops.size()) break;
    std::vector<bool> named(run->ops.size());
    for (size_t op = 0; op < named.size(); ++op) {
      named[op] = matches(run->ops[op].name) ||
                  (op < run->originals.size() && std::ranges::any_of(run->originals[op], matches));
    }
    for (size_t index = 0; index < covered.size(); ++index) {
      const OpPair& pair = runs.pairing.ops[index];
      if ((pair.target != nullptr) != (run == &runs.target)) continue;
      for (auto op = static_cast<uint32_t>(&pair.Either() - run->ops.data()); op != kNoIndex && !covered[index];
           op = run->ops[op].parent) {
        covered[index] = named[op];
      }
    }
  }
  if (std::find(covered.begin(), covered.end(), true) != covered.end()) matched_.push_back(pattern);
  return covered;
}

Selection::Selection(const Settings& settings, const MeasuredRuns& runs) {
  const auto set_where = [&](const std::string& pattern, auto& items, auto value) {
    const std::vector<bool> covered = Covered(pattern, runs);
    for (size_t op = 0; op < covered.size(); ++op) {
      if (covered[op]) items[op] = value;
    }
  };
  if (!settings.include.empty() || !settings.ignore.empty())
    ignored_.assign(runs.pairing.ops.size(), !settings.include.empty());
  for (const std::string& pattern : settings.include) set_where(pattern, ignored_, false);
  for (const std::string& pattern : settings.ignore) set_where(pattern, ignored_, true);
  if (!settings.tolerances.empty()) tolerances_.resize(runs.pairing.ops.size());
  for (const bool general : {true, false}) {
    for (const Tolerance& tolerance : settings.tolerances) {
      if (tolerance.pattern.empty() == general) set_where(tolerance.pattern, tolerances_, &tolerance);
    }
  }
}

uint64_t CountOutside(const MeasuredRuns& runs, const ValuePair& pair, const Metrics& metrics,
                      const Tolerance& tolerance) {
  if (tolerance.exact && !metrics.Identical()) return metrics.differing + metrics.nonfinite_mismatches;
  if (!tolerance.exact && (metrics.Identical() || (!tolerance.rtol && !tolerance.atol))) return 0;
  try {
    const TensorPtr target = OpenWritten(runs.target, *pair.target);
    const TensorPtr golden = OpenWritten(runs.golden, *pair.golden);
    return tolerance.exact ? CountOtherBits(*target, *golden)
                           : CountNotClose(*target, *golden, tolerance.rtol.value_or(0), tolerance.atol.value_or(0));
  } catch (const Error&) {
    return metrics.elements;  // It was readable a moment ago, and cannot be shown to be within the tolerance now.
  }
}

std::optional<std::string> MissedTolerance(const MeasuredRuns& runs, uint64_t outside, size_t pair_index,
                                           const Tolerance& tolerance) {
  const ValuePair& pair = runs.pairing.values[pair_index];
  const Difference difference = DifferenceOf(runs.pairing, runs.measurements, pair_index);
  const std::string share = Format("{} of {}", Grouped(outside), Counted(pair.target->elements(), "element"));
  if (tolerance.exact) {
    const auto stored = [](const Value& value) {
      return value.signature->type == kPythonFloats ? DType::kFloat64 : value.dtype();
    };
    if (stored(*pair.target) != stored(*pair.golden)) {
      return Format("is {}, against {} in the golden", pair.target->signature->dtype_name,
                    pair.golden->signature->dtype_name);
    }
    if (outside > 0) return Format("has other bits in {}", share);
    if (difference.kind != Difference::Kind::kIdentical)
      return difference.error > 0 ? "has other statistics" : "has another checksum";
    return std::nullopt;
  }
  if (difference.kind == Difference::Kind::kIdentical) return std::nullopt;
  if (tolerance.relative_l2 && difference.error > *tolerance.relative_l2) {
    return Format("has a relative L2 error of {:.3g}, above the limit {}", difference.error, *tolerance.relative_l2);
  }
  const double rtol = tolerance.rtol.value_or(0);
  const double atol = tolerance.atol.value_or(0);
  if (outside > 0) return Format("misses rtol {} and atol {} in {}", rtol, atol, share);
  if (difference.metrics == nullptr && (tolerance.rtol || tolerance.atol) && !StatisticsClose(pair, rtol, atol)) {
    return Format("has statistics that miss rtol {} and atol {}", rtol, atol);
  }
  if (difference.metrics != nullptr && tolerance.cosine && !(difference.metrics->cosine >= *tolerance.cosine)) {
    return Format("has a cosine of {:.8g}, below the limit {}", difference.metrics->cosine, *tolerance.cosine);
  }
  return std::nullopt;
}

}  // namespace opdiff
