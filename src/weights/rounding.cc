#include "weights/rounding.h"

#include <algorithm>
#include <cmath>
#include <map>

#include "diagnose/difference.h"
#include "opdiff/error.h"
#include "tensor/decode.h"

namespace opdiff::weights {
namespace {

// A quantizer that takes the nearest codes may choose its scales so badly as to have this many times the noise. One
// that calibrates, as GPTQ does, trades the error of the weights for that of the outputs. A zero point that is one off
// gives three times the noise or more.
constexpr double kNearestNoise = 1.5;
constexpr double kCalibratedNoise = 2.3;
// Beyond the nearest codes, this share of the noise is allowed; or, where the writer may calibrate, so many times what
// three quarters of its weights keep within.
constexpr double kLeastExcess = 0.15;
constexpr double kExcessSpread = 5;
constexpr size_t kFewestPeers = 4;
// Clipping shrinks a weight by up to this share of its noise.
constexpr double kShrinking = 0.5;
// A writer with this much excess feeds each element's error back into the rest of its row. Where some inputs are huge,
// that leaves a few rows several times their own size off, so a piece then counts as at most so many times its noise.
constexpr double kFeedbackExcess = 0.35;
constexpr double kMostPieceNoise = 3;
// Scales underflow for numbers that are this small beside the largest, as those of tokens that were never trained are.
constexpr double kNegligible = 1e-3;
// One outlier must not make all others negligible, so they must also be this small beside the root mean square.
constexpr double kNegligibleOfRms = 0.02;
// Even where a few columns outweigh all others, fitting moves only one scale in ten by more than this.
constexpr double kFarMoved = 0.15;

constexpr uint64_t kPieceElements = 256;
constexpr uint64_t kSampledPieces = 24;
constexpr uint64_t kConfirmingPieces = 1024;
constexpr size_t kRunElements = 32;
constexpr uint64_t kLongestSpan = 1 << 16;

// The levels of a format, in rising order.
class Ladder {
 public:
  explicit Ladder(const CodeFormat& format) : levels_(format.levels), top_(static_cast<float>((1 << format.bits) - 1)) {
    std::erase_if(levels_, [](float level) { return !std::isfinite(level); });
    std::ranges::sort(levels_);
    levels_.erase(std::unique(levels_.begin(), levels_.end()), levels_.end());
    if (levels_.size() < 2) {
      levels_.clear();
      return;
    }
    std::vector<float> gaps;
    for (size_t i = 1; i < levels_.size(); ++i) gaps.push_back(levels_[i] - levels_[i - 1]);
    const auto [least, most] = std::ranges::minmax(gaps);
    top_ = std::max(-levels_.front(), levels_.back());
    half_step_ = most / 2 / top_;
    fineness_ = least / most;
  }

  // The largest error of the plainest quantizer, over the largest magnitude of a group.
  float half_step() const { return half_step_; }
  // Floats serve numbers that are this small beside the largest as well as any.
  float fineness() const { return fineness_; }

  float Plainly(float number, float magnitude) const {
    if (magnitude == 0) return 0;
    const float half = levels_.empty() ? top_ / 2 : top_;
    const float centre = levels_.empty() ? half : 0;
    return (Nearest(number / magnitude * half + centre, 0) - centre) * magnitude / half;
  }

  // The distance from a level to the next.
  float StepAt(float level) const {
    if (levels_.empty()) return 1;
    const auto above = std::lower_bound(levels_.begin() + 1, levels_.end() - 1, level);
    return *above - above[-1];
  }

  // Integers of fewer than eight bits may be stored in bytes, around the middle of those.
  float OnGrid(float number, const CodeGrid& grid) const {
    if (grid.scale == 0) return grid.offset;
    return grid.Of(
        Nearest((number - grid.offset) / grid.scale + grid.zero, grid.zero > top_ + 1 ? 127.5F - top_ / 2 : 0));
  }

 private:
  float Nearest(float level, float lowest) const {
    if (levels_.empty()) {
      // Adding and taking away 2^23 rounds a small float to a whole number.
      return (std::min(std::max(lowest, level), lowest + top_) + 0x1p23F) - 0x1p23F;
    }
    const auto above = std::lower_bound(levels_.begin() + 1, levels_.end() - 1, level);
    return level - above[-1] < *above - level ? above[-1] : *above;
  }

  std::vector<float> levels_;
  float top_;
  float half_step_ = 1 / top_;
  float fineness_ = 1;
};

struct Tally {
  // These are sums of squares.
  double golden = 0;
  double error = 0;
  double nearest = 0;  // The error of the nearest codes on the target's own grid.
  double noise = 0;
  double refitted = 0;  // The error that comes of scales which were fitted to a few elements. Only a run has it.
  double capped = 0;    // The error, with no piece far beyond its noise.
  double stray = 0;     // The error of the runs that are far off.
  double lost = 0;      // The error of the pieces that no longer hold the golden's numbers.
  double excused = 0;   // So much error may be the golden's own, or too small to count.
  // These count the elements that lie above and below their nearest codes.
  double above = 0;
  double below = 0;

  void Add(const Tally& more) {
    for (const auto sum : {&Tally::golden, &Tally::error, &Tally::nearest, &Tally::noise, &Tally::capped, &Tally::stray,
                           &Tally::lost, &Tally::excused, &Tally::above, &Tally::below})
      this->*sum += more.*sum;
  }
  double Excess() const { return noise > 0 ? std::sqrt(std::max(0.0, error - nearest) / noise) : 0; }
  // Calibration moves as many codes up as down. Rounding down, or a wrong zero point, does not.
  bool IsLopsided() const { return std::abs(above - below) > 6 * std::sqrt(above + below) + (above + below) / 5; }
};

// Whether the codes' departures from the nearest ones add a multiple of the golden's numbers, as those of another row
// or of a wrong scale do. Errors that are fed back have nothing to do with the numbers that they land on.
class Slant {
 public:
  void Add(double number, double departure) {
    size_ += std::abs(number);
    along_ += number < 0 ? -departure : departure;
    squares_ += departure * departure;
  }
  bool Shows() const { return std::abs(along_) > size_ / 4 + 4.5 * std::sqrt(squares_); }

 private:
  double size_ = 0;
  double along_ = 0;
  double squares_ = 0;
};

// With an importance matrix, llama.cpp picks a group's codes and then fits its scale and offset to the columns that
// matter. If one column outweighs the rest, they all move with it, by up to half where its own code is 1.
class Refit {
 public:
  void Add(double number, double error) {
    ++count_;
    numbers_ += number;
    errors_ += error;
    squares_ += number * number;
    products_ += number * error;
  }
  // The sum of squared errors that such a fit explains.
  double Explains() const {
    constexpr double kMostMoved = 0.6;
    const double spread = squares_ - numbers_ * numbers_ / count_;
    const double along = products_ - numbers_ * errors_ / count_;
    const double explained = along * along / spread + errors_ * errors_ / count_;
    return explained <= kMostMoved * kMostMoved * squares_ ? explained : 0;
  }

 private:
  double count_ = 0;
  double numbers_ = 0;
  double errors_ = 0;
  double squares_ = 0;
  double products_ = 0;
};

// The share of its own size by which a quantized tensor may be off, judged by its steps.
double OwnNoise(const QuantizedTensor& tensor) {
  const Ladder ladder(tensor.format());
  const uint64_t count = std::min(kPieceElements, tensor.elements());
  double steps = 0;
  double squares = 0;
  for (uint64_t piece = 0; piece < kSampledPieces; ++piece) {
    for (const Coded& coded : tensor.ReadCoded((tensor.elements() - count) / kSampledPieces * piece, count)) {
      const float level = tensor.format().Level(coded.code);
      steps += std::pow(ladder.StepAt(level) * coded.grid.scale, 2);
      squares += std::pow(coded.grid.Of(level), 2);
    }
  }
  const double noise = std::sqrt(steps / 12 / squares);
  return std::isfinite(noise) ? noise * (tensor.format().nearest ? kNearestNoise : kCalibratedNoise) : 0;
}

float Magnitude(std::span<const float> numbers) {
  float largest = 0;
  for (const float number : numbers) largest = std::isfinite(number) ? std::max(largest, std::abs(number)) : largest;
  return largest;
}

// Looks at pieces of rows. Without `target`, only the noise is known.
class Surveyor {
 public:
  Surveyor(const CodeFormat& format, const QuantizedTensor* target, const Tensor& golden, double magnitude,
           double rms = 0, const CodeFormat* golden_format = nullptr)
      : format_(format),
        ladder_(format),
        target_(target),
        golden_(golden),
        columns_(golden.shape().empty() ? 1 : golden.shape().back()),
        per_row_((columns_ + kPieceElements - 1) / kPieceElements),
        least_magnitude_(format.spans_rows ? static_cast<float>(magnitude) * ladder_.fineness() : 0),
        least_excuse_(std::min(kNegligible * magnitude, kNegligibleOfRms * rms)) {
    if (golden_format == nullptr) return;
    const Ladder other(*golden_format);
    golden_step_ = (golden_format->nearest ? 2.0 : 4.0) * other.half_step();
    if (golden_format->spans_rows) least_excuse_ += golden_step_ * magnitude * other.fineness();
  }

  const Ladder& ladder() const { return ladder_; }

  // Shows `visit` so many pieces from all over the tensor, with the first and the last. Throws Error.
  template <typename Visit>
  Tally Survey(uint64_t most, const Visit& visit) {
    const uint64_t all = golden_.elements() / columns_ * per_row_;
    const uint64_t pieces = std::min(most, all);
    Tally total;
    for (uint64_t at = 0; at < pieces; ++at) {
      // An even stride could keep to the same place in each row.
      const uint64_t jitter = at * 7 % std::max<uint64_t>(1, all / pieces);
      const uint64_t piece = pieces == all ? at : at + 1 == pieces ? all - 1 : at * all / pieces + jitter;
      Tally own = Look(piece / per_row_, piece % per_row_ * kPieceElements);
      visit(own);
      total.Add(own);
    }
    return total;
  }

  Tally Survey(uint64_t most) {
    return Survey(most, [](const Tally&) {});
  }

 private:
  // The golden's numbers around a piece: those that may share a scale with it.
  void ReadSpan(uint64_t row, uint64_t column) {
    const bool is_short = format_.group > 0 && kPieceElements % format_.group == 0;
    const uint64_t size = is_short ? kPieceElements : kLongestSpan;
    const uint64_t first = row * columns_ + column / size * size;
    if (!span_.empty() && span_first_ == first) return;
    span_first_ = first;
    span_ = ReadNumbers<float>(golden_, first, std::min(size, columns_ - column / size * size));
    span_magnitude_ = std::max(least_magnitude_, Magnitude(span_));
  }

  Tally Look(uint64_t row, uint64_t column) {
    ReadSpan(row, column);
    const size_t count = std::min(kPieceElements, columns_ - column);
    const size_t start = row * columns_ + column - span_first_;
    const std::vector<Coded> coded =
        target_ != nullptr ? target_->ReadCoded(span_first_ + start, count) : std::vector<Coded>();
    const size_t group = format_.group > 0 ? std::min<size_t>(format_.group, span_.size()) : span_.size();
    Tally tally;
    Tally run;
    Slant slant;
    Refit refit;
    size_t far_moved = 0;
    double refitted = 0;
    float magnitude = span_magnitude_;
    for (size_t i = 0, group_end = 0; i < count; ++i) {
      if (group < span_.size() && start + i >= group_end) {
        const size_t first = (start + i) / group * group;
        group_end = std::min(first + group, span_.size());
        magnitude = std::max(least_magnitude_, Magnitude(std::span(span_).subspan(first, group_end - first)));
      }
      if (const float number = span_[start + i]; std::isfinite(number)) {
        const auto square = [&](double other) { return (other - number) * (other - number); };
        run.golden += square(0);
        run.noise += square(ladder_.Plainly(number, magnitude));
        if (target_ != nullptr) {
          const float own = coded[i].grid.Of(format_.Level(coded[i].code));
          const float nearest = ladder_.OnGrid(number, coded[i].grid);
          run.error += square(own);
          run.nearest += square(nearest);
          // A tie may go either way.
          if (square(own) > 2 * square(nearest)) ++(own > nearest ? run.above : run.below);
          slant.Add(number, own - nearest);
          refit.Add(number, own - number);
        }
      }
      if (format_.refits && (i + 1) % group == 0) run.refitted += std::exchange(refit, {}).Explains();
      if (i % kRunElements + 1 == kRunElements || i + 1 == count) {
        refitted += std::clamp(run.error - run.nearest, 0.0, run.refitted);
        far_moved += run.refitted > kFarMoved * kFarMoved * run.golden ? 1 : 0;
        tally.Add(Judged(std::exchange(run, {}), i % kRunElements + 1));
      }
    }
    // Fitting moves few scales far. If all of a piece have moved so, its scale is wrong.
    if (far_moved < kPieceElements / kRunElements) tally.nearest += refitted;
    // The nearest codes on a grid without a scale are all zero.
    const bool is_dead = tally.nearest > 0.9 * tally.golden && 2 * tally.noise < tally.golden;
    if ((is_dead || slant.Shows()) && tally.error > tally.excused) tally.lost = tally.stray = tally.error;
    tally.capped = std::min(tally.error, kMostPieceNoise * kMostPieceNoise * tally.noise + tally.excused);
    return tally;
  }

  // A calibrating quantizer may clip or drop single elements.
  Tally Judged(Tally run, size_t count) const {
    const auto of_all = [&](double each) { return static_cast<double>(count) * each * each; };
    run.excused = of_all(least_excuse_ + golden_step_ / 2 * span_magnitude_);
    const double steps =
        (run.error - run.refitted - 2 * run.excused) / of_all(2.0 * ladder_.half_step() * span_magnitude_);
    if (format_.nearest ? steps > 1 : steps > 4 && 4 * run.error > run.golden) run.stray = run.error;
    return run;
  }

  const CodeFormat& format_;
  Ladder ladder_;
  const QuantizedTensor* target_;
  const Tensor& golden_;
  uint64_t columns_;
  uint64_t per_row_;
  float least_magnitude_;
  double least_excuse_;
  double golden_step_ = 0;  // Of a quantized golden, as a share of the largest magnitude.
  std::vector<float> span_;
  uint64_t span_first_ = 0;
  float span_magnitude_ = 0;
};

// What the other weights of one format show of their writer.
struct Peers {
  double excess = INFINITY;
  double worst_row = 0;
  bool feed_back = false;
};

class Limiter {
 public:
  explicit Limiter(const QuantizedPair& pair)
      : pair_(pair),
        format_(pair.target->format()),
        surveyor_(format_, pair.target.get(), *pair.golden, pair.metrics->golden_magnitude,
                  pair.metrics->golden_norm / std::sqrt(static_cast<double>(pair.metrics->elements)),
                  pair.golden_quantized ? &pair.golden_quantized->format() : nullptr),
        floor_(UnitRoundoff(pair.golden->dtype()) + UnitRoundoff(DType::kFloat16) +
               (pair.golden_quantized ? OwnNoise(*pair.golden_quantized) : 0)) {
    std::vector<double> excesses;
    sample_ = surveyor_.Survey(kSampledPieces, [&](const Tally& piece) {
      if (std::isfinite(piece.Excess())) excesses.push_back(piece.Excess());
    });
    usual_excess_ = Median(std::move(excesses));
  }

  // That of most pieces, so that a fault at one place of every weight does not pass for calibration.
  double usual_excess() const { return usual_excess_; }

  double Limit(const Peers& peers) {
    const bool calibrates = !format_.nearest && !sample_.IsLopsided();
    const double excess = std::max(kLeastExcess, calibrates ? kExcessSpread * peers.excess : 0);
    feeds_back_ = calibrates && peers.feed_back;
    const double error = pair_.metrics->RelativeError();
    double limit = LimitBy(sample_, excess);
    // A sample may be unlike the whole, but not by much.
    if (error > limit && error < 3 * limit) limit = LimitBy(surveyor_.Survey(kConfirmingPieces), excess);
    const double step = 2.0 * surveyor_.ladder().half_step();
    const double suspect =
        std::clamp(1.5 * peers.worst_row, 1.1 * step, std::max(2.25 * step, format_.nearest ? 0 : 0.4));
    const bool is_uneven = error > kCalibratedNoise * std::sqrt(sample_.noise / sample_.golden) + floor_;
    if (error > limit || (pair_.metrics->worst_row_error <= suspect + floor_ && !is_uneven)) return limit;
    const Tally all = surveyor_.Survey(UINT64_MAX, [&](Tally& piece) {
      const double beyond = piece.error - piece.nearest - floor_ * floor_ * piece.golden;
      if (beyond > std::pow(std::max(1.0, 3 * excess), 2) * piece.noise + piece.excused) piece.stray = piece.error;
    });
    return LimitBy(all, excess);
  }

 private:
  double LimitBy(const Tally& tally, double excess) const {
    const double error = pair_.metrics->RelativeError();
    const double rounded = floor_ * floor_ * tally.golden;
    const double factor = format_.nearest ? kNearestNoise : kCalibratedNoise;
    const double noise = std::sqrt((tally.noise + rounded) / tally.golden);
    const double allowed =
        std::fmin(factor * factor * tally.noise, tally.nearest + excess * excess * tally.noise) + rounded;
    const double counted = feeds_back_ ? tally.capped : tally.error;
    // The whole has other rows than the sample, so its limit is to its error as the sample's is.
    double limit = counted > 0 ? error * std::sqrt(allowed / counted) : factor * noise;
    if (const double stray = feeds_back_ ? tally.lost : tally.stray; stray > 0)
      limit = std::min(limit, error * std::sqrt(std::max(1 - stray / tally.error, 0.5)));
    const double gain = GainOf(pair_.metrics).value_or(0);
    const double chance = 5 * noise * pair_.metrics->golden_magnitude / pair_.metrics->golden_norm;
    const double most = (gain > 0 ? noise * noise : std::max(3 * noise * noise, kShrinking * noise)) + chance + floor_;
    if (std::abs(gain) > most)
      limit = std::min(limit, std::sqrt(std::max(0.0, error * error - gain * gain) + most * most));
    return std::isfinite(limit) ? limit : 0;
  }

  const QuantizedPair& pair_;
  const CodeFormat& format_;
  Surveyor surveyor_;
  double floor_;  // The relative error that does not come from this format.
  Tally sample_;
  double usual_excess_ = 0;
  bool feeds_back_ = false;
};

}  // namespace

std::vector<double> FindLimits(const std::vector<QuantizedPair>& pairs, WorkerPool& pool) {
  std::vector<std::optional<Limiter>> limiters(pairs.size());
  std::vector<double> limits(pairs.size());
  const auto for_each = [&](const std::function<void(size_t)>& work) {
    pool.ForEach(pairs.size(), [&](size_t index) {
      try {
        work(index);
      } catch (const Error&) {
        // It was readable a moment ago, which the pipeline notices.
      }
    });
  };
  for_each([&](size_t index) { limiters[index].emplace(pairs[index]); });
  std::map<std::string, std::pair<std::vector<double>, std::vector<double>>> by_format;
  for (size_t index = 0; index < pairs.size(); ++index) {
    auto& [excesses, worst_rows] = by_format[pairs[index].target->format().name];
    excesses.push_back(limiters[index] ? limiters[index]->usual_excess() : 0);
    worst_rows.push_back(pairs[index].metrics->worst_row_error);
  }
  std::map<std::string, Peers> peers;
  for (auto& [format, lists] : by_format) {
    auto& [excesses, worst_rows] = lists;
    std::ranges::sort(excesses);
    const double excess = excesses[(excesses.size() - 1) * 3 / 4];
    peers[format] = {excesses.size() < kFewestPeers ? INFINITY : excess, Median(worst_rows), excess > kFeedbackExcess};
  }
  for_each([&](size_t index) {
    if (limiters[index]) limits[index] = limiters[index]->Limit(peers.at(pairs[index].target->format().name));
    limiters[index].reset();
  });
  return limits;
}

double NoiseOf(const CodeFormat& format, const Tensor& tensor, double magnitude) {
  const Tally tally = Surveyor(format, nullptr, tensor, magnitude).Survey(kSampledPieces);
  return tally.golden > 0 ? std::sqrt(tally.noise / tally.golden) : 0;
}

}  // namespace opdiff::weights
