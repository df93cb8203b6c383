#include "port/by_content.h"

#include <algorithm>
#include <cmath>

namespace opdiff::port {
namespace {

// So few columns agree by chance.
constexpr int64_t kLeastWidth = 3;
// A track is set against so many on each side of the last partner, and against more if the golden has more tracks.
constexpr size_t kWindow = 48;
// For parts of wider tracks, the search goes this far beyond the partners of the neighbours.
constexpr size_t kPartsMargin = 16;
// Of the tracks whose rows have nearly its sizes, so many are looked at on each side, and so many are tried.
constexpr size_t kScanned = 64;
constexpr size_t kTried = 4;
// A partner that is nearer than this needs no further search.
constexpr double kNear = 0.05;
// The place of the last partner is given up after so many tracks that found none as near.
constexpr size_t kMostMisses = 4;

// The golden's tracks, sorted by their shape and by the size of one row.
class SizeIndex {
 public:
  SizeIndex(const Side& golden, const std::vector<Sketch>& sketches) : sketches_(sketches) {
    for (uint32_t track = 0; track < golden.tracks.size(); ++track)
      entries_.emplace_back(KeyOf(golden.tracks[track], sketches[track]), track);
    std::ranges::sort(entries_);
  }

  std::vector<uint32_t> Nearest(const Track& track, const Sketch& sketch) const {
    const auto middle = static_cast<size_t>(
        std::ranges::lower_bound(entries_, KeyOf(track, sketch), {}, &Entry::first) - entries_.begin());
    std::vector<std::pair<float, uint32_t>> found;
    for (size_t at = middle - std::min(middle, kScanned); at < std::min(entries_.size(), middle + kScanned); ++at) {
      const Sketch& other = sketches_[entries_[at].second];
      float apart = 0;
      for (size_t row = 0; row < kSampledRows; ++row) {
        const float both = sketch.squares[row] + other.squares[row];
        if (!(both > 0)) continue;
        apart += std::abs(sketch.squares[row] - other.squares[row]) / both +
                 std::abs(sketch.sums[row] - other.sums[row]) / std::sqrt(both * static_cast<float>(track.width()));
      }
      if (other.columns.size() == sketch.columns.size() && std::isfinite(apart))
        found.emplace_back(apart, entries_[at].second);
    }
    std::ranges::sort(found);
    std::vector<uint32_t> nearest;
    for (size_t at = 0; at < std::min(found.size(), kTried); ++at) nearest.push_back(found[at].second);
    return nearest;
  }

 private:
  using Key = std::tuple<int64_t, int64_t, float>;
  using Entry = std::pair<Key, uint32_t>;

  // A row is missing if its token was sampled already, so the last that is there is the same on both sides.
  static Key KeyOf(const Track& track, const Sketch& sketch) {
    const auto last = std::find_if(sketch.squares.rbegin(), sketch.squares.rend(), [](float size) { return size > 0; });
    return {track.inner(), track.width(), last == sketch.squares.rend() ? 0 : *last};
  }

  const std::vector<Sketch>& sketches_;
  std::vector<Entry> entries_;
};

class ContentProposer {
 public:
  ContentProposer(const Port& port, const std::array<std::vector<Sketch>, 2>& sketches, SketchMatcher& matcher)
      : port_(port), sketches_(sketches), matcher_(matcher) {
    for (const size_t side : {kTarget, kGolden}) anchors_[side].resize(port.graphs[side].nodes.size());
  }

  std::vector<Proposal> Propose() && {
    ProposeWhole();
    for (const size_t side : {kTarget, kGolden}) ProposeParts(side);
    return std::move(proposals_);
  }

 private:
  // A node's nearest partner of its own width.
  struct Anchor {
    uint32_t track = kNoIndex;
    double distance = kRelated;
  };

  const Track& TrackAt(size_t side, size_t track) const { return port_.sides[side].tracks[track]; }
  bool IsCandidate(size_t side, size_t track) const {
    return TrackAt(side, track).width() >= kLeastWidth && IsFloat(TrackAt(side, track).dtype()) &&
           !sketches_[side][track].columns.empty();
  }

  // `side` has the wide track.
  void Try(size_t side, size_t wide, size_t narrow) {
    const size_t other = 1 - side;
    if (!IsCandidate(other, narrow) || !IsCandidate(side, wide) ||
        !TrackAt(side, wide).HasRowsOf(TrackAt(other, narrow)))
      return;
    for (SketchMatcher::Fit& fit : matcher_.Search(sketches_[other][narrow], sketches_[side][wide])) {
      Pair& pair = proposals_.emplace_back(Proposal{.errors = fit.errors}).pair;
      pair.tracks[side] = static_cast<uint32_t>(wide);
      pair.tracks[other] = static_cast<uint32_t>(narrow);
      pair.columns[other] = Columns::Range(0, TrackAt(other, narrow).width());
      pair.columns[side] = sketches_[side][wide].is_cut ? pair.columns[other] : std::move(fit.columns);
    }
  }

  void TryWhole(size_t target, size_t golden, Anchor& best) {
    const size_t known = proposals_.size();
    if (TrackAt(kTarget, target).width() == TrackAt(kGolden, golden).width()) Try(kTarget, target, golden);
    if (proposals_.size() == known) return;
    const double distance = proposals_.back().errors.Distance();
    if (distance < best.distance) best = {static_cast<uint32_t>(golden), distance};
  }

  // Both runs compute much the same things in much the same order, so a window moves along the golden.
  void ProposeWhole() {
    const size_t targets = sketches_[kTarget].size();
    const size_t goldens = sketches_[kGolden].size();
    const SizeIndex index(port_.sides[kGolden], sketches_[kGolden]);
    const size_t ahead = kWindow + 3 * goldens / std::max<size_t>(targets, 1);
    Anchor last{0, kNear};
    size_t misses = 0;
    for (size_t target = 0; target < targets; ++target) {
      if (!IsCandidate(kTarget, target)) continue;
      const size_t known = proposals_.size();
      const size_t first = last.track - std::min<size_t>(last.track, kWindow);
      const size_t end = std::min(goldens, last.track + ahead);
      Anchor best;
      for (size_t golden = first; golden < end; ++golden) TryWhole(target, golden, best);
      if (best.distance > std::min(kNear, 3 * last.distance)) {
        for (const uint32_t golden : index.Nearest(TrackAt(kTarget, target), sketches_[kTarget][target])) {
          if (golden < first || golden >= end) TryWhole(target, golden, best);
        }
      }
      if (best.track == kNoIndex) continue;
      for (size_t at = known; at < proposals_.size(); ++at) NoteAnchor(proposals_[at], best.distance);
      if (best.distance > std::max(kNear, 3 * last.distance) && ++misses < kMostMisses) continue;
      last = best;
      misses = 0;
    }
  }

  void NoteAnchor(const Proposal& proposal, double least) {
    const double distance = proposal.errors.Distance();
    for (const size_t side : {kTarget, kGolden}) {
      Anchor& anchor = anchors_[side][port_.NodeOf(proposal.pair, side)];
      if (distance < anchor.distance && distance <= 2 * least) anchor = {proposal.pair.tracks[1 - side], distance};
    }
  }

  // A track without a partner of its width may be fused from several that lie between those of its neighbours.
  void ProposeParts(size_t side) {
    const std::vector<Anchor>& anchors = anchors_[side];
    const size_t others = sketches_[1 - side].size();
    std::vector<size_t> next(anchors.size() + 1, others);
    for (size_t node = anchors.size(); node-- > 0;)
      next[node] = anchors[node].track != kNoIndex ? anchors[node].track : next[node + 1];
    size_t before = 0;
    for (uint32_t node = 0; node < anchors.size(); ++node) {
      if (anchors[node].track != kNoIndex) before = anchors[node].track;
      if (anchors[node].distance < 2 * kNear) continue;
      const auto [low, high] = std::minmax(before, next[node + 1]);
      const size_t first = low - std::min(low, kPartsMargin);
      const size_t end = std::min({others, high + kPartsMargin, first + 2 * kWindow});
      for (const Track& wide : port_.sides[side].TracksOf(node)) {
        for (size_t narrow = first; narrow < end; ++narrow) {
          if (TrackAt(1 - side, narrow).width() < wide.width()) Try(side, port_.sides[side].IndexOf(wide), narrow);
        }
      }
    }
  }

  const Port& port_;
  const std::array<std::vector<Sketch>, 2>& sketches_;
  SketchMatcher& matcher_;
  std::array<std::vector<Anchor>, 2> anchors_;  // By node.
  std::vector<Proposal> proposals_;
};

}  // namespace

std::vector<Proposal> ProposeByContent(const Port& port, const std::array<std::vector<Sketch>, 2>& sketches,
                                       SketchMatcher& matcher) {
  return ContentProposer(port, sketches, matcher).Propose();
}

}  // namespace opdiff::port
