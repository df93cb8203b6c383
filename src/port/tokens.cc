#include "port/tokens.h"

#include <algorithm>
#include <deque>
#include <map>
#include <numeric>
#include <set>
#include <span>
#include <unordered_set>
#include "base/format.h"
#include "base/hash.h"

namespace opdiff::port {
namespace {

using Text = std::vector<Token>;

// Puts the tokens of one side into texts. Positions are believed only as far as they say where a text begins or goes
// on, since a wrong position is a fault that we have to find.
class TextBuilder {
 public:
  TextBuilder(TokenSide& side, const std::vector<Text>& others) {
    for (const Text& text : others) {
      uint64_t hash = 0;
      for (const Token& token : text) known_.insert(hash = Mix(hash, static_cast<uint64_t>(token.id)));
    }
    side.ends.clear();
    for (uint32_t pass = 0; pass < side.batches.size(); ++pass) {
      const Batch& batch = side.batches[pass];
      std::vector<uint32_t> of_rows;
      ends_ = 0;
      for (int64_t row = 0; row < batch.rows; ++row) {
        const bool same_rows = std::ssize(of_rows_) == batch.rows;
        of_rows.push_back(AddRow(batch, pass, row, same_rows ? of_rows_[row] : kNoIndex));
      }
      for (const uint32_t text : std::exchange(touched_, {})) waiting_.emplace(spans_[text].next, text);
      of_rows_ = std::move(of_rows);
      side.ends.push_back(ends_);
    }
  }

  std::vector<Text> Take() && { return std::move(texts_); }

 private:
  struct Span {
    int64_t first = 0;  // These are positions.
    int64_t next = 0;
    uint64_t hash = 0;  // Of its ids.
  };

  bool MayGoOn(uint32_t text, int64_t id) const {
    return known_.contains(Mix(spans_[text].hash, static_cast<uint64_t>(id)));
  }

  // Takes a text of an earlier pass that goes on at this position, and prefers one.
  uint32_t Resume(int64_t position, uint32_t preferred) {
    const auto [first, last] = waiting_.equal_range(position);
    const auto found = std::find_if(first, last, [&](const auto& entry) { return entry.second == preferred; });
    return first == last ? kNoIndex : waiting_.extract(found == last ? first : found).mapped();
  }

  // The text that a token belongs to, or kNoIndex if it begins one. `count` tokens of `before` lie before it in its
  // row.
  uint32_t TextOf(const Batch& batch, size_t index, uint32_t before, int64_t count) {
    if (batch.positions.empty()) return count > 0 || batch.continues ? before : kNoIndex;
    const int64_t position = batch.positions[index];
    // Several texts may be equally long, and then the other side's tell which of them goes on with this id.
    if (count > 0 && position == spans_[before].next && MayGoOn(before, batch.ids[index])) return before;
    const auto [first, last] = waiting_.equal_range(position);
    const auto fits =
        std::find_if(first, last, [&](const auto& entry) { return MayGoOn(entry.second, batch.ids[index]); });
    if (fits != last)
      return Resume(position, count == 0 && before != kNoIndex && spans_[before].next == position &&
                                      MayGoOn(before, batch.ids[index])
                                  ? before
                                  : fits->second);
    if (count > 0) {
      const bool goes_on = position == spans_[before].next;
      if (goes_on && (count > 1 || std::ssize(texts_[before]) == count)) return before;
      const uint32_t resumed = Resume(position, kNoIndex);
      return resumed == kNoIndex && position >= spans_[before].next ? before : resumed;
    }
    const uint32_t resumed = Resume(position, before);
    if (resumed != kNoIndex || before == kNoIndex || position <= spans_[before].first) return resumed;
    return Resume(spans_[before].next, before);
  }

  // Returns the text that the row ends with.
  uint32_t AddRow(const Batch& batch, uint32_t pass, int64_t row, uint32_t text) {
    int64_t count = 0;
    size_t last = 0;  // In the text, of the last token that is no padding.
    const auto close = [&] {
      if (count == 0) return;
      texts_[text][last].end = ends_++;
      touched_.push_back(text);
    };
    for (auto index = static_cast<size_t>(row * batch.length); std::cmp_less(index, (row + 1) * batch.length);
         ++index) {
      const bool is_padding = !batch.padded.empty() && batch.padded[index];
      if (is_padding && count == 0) continue;
      // Padding behind a text stays in it for now, as the mask that says so may be what is wrong.
      if (!is_padding) {
        uint32_t next = TextOf(batch, index, text, count);
        if (next == kNoIndex) {
          next = static_cast<uint32_t>(texts_.size());
          texts_.emplace_back();
          spans_.push_back({.first = batch.positions.empty() ? 0 : batch.positions[index]});
        }
        if (next != text) {
          close();
          count = 0;
        }
        text = next;
        while (!texts_[text].empty() && texts_[text].back().is_padding) texts_[text].pop_back();
        spans_[text].next = batch.positions.empty() ? 0 : batch.positions[index] + 1;
        spans_[text].hash = Mix(spans_[text].hash, static_cast<uint64_t>(batch.ids[index]));
        last = texts_[text].size();
        ++count;
      }
      texts_[text].push_back({batch.ids[index], pass, static_cast<uint32_t>(index), kNoIndex, text,
                              static_cast<uint32_t>(texts_[text].size()), is_padding});
    }
    close();
    return text;
  }

  std::unordered_set<uint64_t> known_;  // The hash of each beginning of a text of the other side.
  std::vector<Text> texts_;
  std::vector<Span> spans_;
  std::multimap<int64_t, uint32_t> waiting_;  // Texts of earlier passes, by the position that is next.
  std::vector<uint32_t> touched_;             // By the pass in hand.
  std::vector<uint32_t> of_rows_;             // Of the pass before.
  uint32_t ends_ = 0;
};

// What is left of a text.
using Rest = std::span<const Token>;

// The golden's mask is trusted, so its padding pairs with nothing.
size_t SharedLength(Rest target, Rest golden) {
  size_t length = 0;
  while (length < std::min(target.size(), golden.size()) && target[length].id == golden[length].id &&
         !golden[length].is_padding)
    ++length;
  return length;
}

Rest WithoutPadding(Rest rest) {
  while (!rest.empty() && rest.back().is_padding) rest = rest.first(rest.size() - 1);
  return rest;
}

// Where no mask was recorded, a text may be filled up with one id.
bool IsFiller(Rest rest) {
  return !rest.empty() && rest[0].position > 0 && (rest.size() > 1 || rest[0].id == 0) &&
         std::ranges::all_of(rest, [&](const Token& token) { return token.id == rest[0].id; });
}

struct ByIds {
  bool operator()(Rest a, Rest b) const {
    return std::ranges::lexicographical_compare(a, b, {}, &Token::id, &Token::id);
  }
};

class TextMatcher {
 public:
  TextMatcher(const std::array<std::vector<Text>, 2>& texts, Tokens& tokens) : tokens_(tokens) {
    for (const size_t side : {kTarget, kGolden}) {
      for (const Text& text : texts[side]) Keep(side, text);
    }
    for (const Rest golden : goldens_) wholes_.insert(golden);
  }

  // Whole texts go first, so that one which only shares their prompt does not take their partner.
  void Match() {
    std::vector<Rest> lone;
    for (const Rest target : std::exchange(targets_, {})) {
      const auto [equal, end] = goldens_.equal_range(WithoutPadding(target));
      equal != end&& target.size() == WithoutPadding(target).size() ? Take(target, equal) : targets_.push_back(target);
    }
    for (; !targets_.empty(); targets_.pop_front()) {
      if (!MatchOne(targets_.front())) lone.push_back(targets_.front());
    }
    std::vector<Rest> goldens(goldens_.begin(), goldens_.end());
    std::ranges::sort(goldens, {}, [](Rest rest) { return rest[0].text; });
    if (!lone.empty() && !goldens.empty() && lone[0][0].position == 0 && goldens[0][0].position == 0)
      tokens_.forks.push_back({.next = {lone[0][0], goldens[0][0]}});
    for (const Rest rest : lone) Leave(kTarget, WithoutPadding(rest));
    for (const Rest rest : goldens) Leave(kGolden, rest);
  }

 private:
  using Rests = std::multiset<Rest, ByIds>;

  void Keep(size_t side, Rest rest) {
    if (WithoutPadding(rest).empty()) return;
    side == kTarget ? targets_.push_back(rest) : void(goldens_.insert(WithoutPadding(rest)));
  }

  // A generation ends with a token that it does not read again, which one pass over the whole text does.
  void Leave(size_t side, Rest rest) {
    TokenSide& own = tokens_.sides[side];
    if (rest.size() == 1 && generated_[side].contains(rest[0].text)) return;
    IsFiller(rest) ? void(own.fillers += rest.size())
                   : void(own.unpaired.insert(own.unpaired.end(), rest.begin(), rest.end()));
  }

  // The text that shares most with another is one of its neighbours in their order.
  static Rests::const_iterator Nearest(const Rests& rests, Rest target) {
    const auto after = rests.lower_bound(target);
    if (after == rests.begin()) return after;
    const auto before = rests.lower_bound(*std::prev(after));
    return after == rests.end() || SharedLength(target, *before) >= SharedLength(target, *after) ? before : after;
  }

  bool MatchOne(Rest target) {
    const size_t real = WithoutPadding(target).size();
    const auto best = Nearest(goldens_, target);
    const size_t shared = best == goldens_.end() ? 0 : SharedLength(target, *best);
    if (shared < real && MatchAgain(WithoutPadding(target))) return true;
    // What is left of a text is only a text of its own if all of one of the two pairs.
    if (shared == 0 || (shared < std::min(real, best->size()) && target[0].position + (*best)[0].position > 0))
      return false;
    Take(target, best);
    return true;
  }

  void Take(Rest target, Rests::const_iterator partner) {
    const Rest golden = goldens_.extract(partner).value();
    const size_t shared = SharedLength(target, golden);
    Pair(target, golden, shared);
    const std::array rests = {target.subspan(shared), golden.subspan(shared)};
    if (!WithoutPadding(rests[kTarget]).empty() && !rests[kGolden].empty() &&
        !IsFiller(WithoutPadding(rests[kTarget])) && !IsFiller(rests[kGolden])) {
      const bool generated =
          target[shared].pass > target[shared - 1].pass || golden[shared].pass > golden[shared - 1].pass;
      return tokens_.forks.push_back(
          {static_cast<uint32_t>(tokens_.size() - 1), {target[shared], golden[shared]}, generated});
    }
    if (target[0].pass != target[shared - 1].pass) generated_[kGolden].insert(golden[0].text);
    if (golden[0].pass != golden[shared - 1].pass) generated_[kTarget].insert(target[0].text);
    for (const size_t side : {kTarget, kGolden}) Keep(side, rests[side]);
  }

  // The target may run one text twice, or only its end, if it has the beginning in a cache.
  bool MatchAgain(Rest target) {
    if (target[0].position > 0) return false;
    if (const auto whole = wholes_.find(target); whole != wholes_.end()) {
      tokens_.repeated += 1;
      Pair(target, *whole, target.size());
      return true;
    }
    const Batch& batch = tokens_.sides[kTarget].batches[target[0].pass];
    const int64_t start = batch.positions.empty() ? 0 : batch.positions[target[0].index];
    const auto whole =
        start <= 0 || target[0].pass == 0 ? goldens_.end() : std::ranges::find_if(goldens_, [&](Rest golden) {
          return std::ssize(golden) == start + std::ssize(target) &&
                 SharedLength(target, golden.last(target.size())) == target.size();
        });
    if (whole == goldens_.end()) return false;
    Pair(target, goldens_.extract(whole).value().last(target.size()), target.size());
    return true;
  }

  void Pair(Rest target, Rest golden, size_t count) {
    for (size_t i = 0; i < count; ++i) {
      tokens_.sides[kTarget].paired.push_back(target[i]);
      tokens_.sides[kGolden].paired.push_back(golden[i]);
    }
  }

  Tokens& tokens_;
  std::deque<Rest> targets_;
  Rests goldens_;
  Rests wholes_;                                 // The golden's texts, whether they were taken or not.
  std::array<std::set<uint32_t>, 2> generated_;  // The texts whose partner was made in several passes.
};

// The target's order makes its tensors cheap to read, and its first wrong token the first.
void SortByTarget(Tokens& tokens) {
  std::vector<uint32_t> order(tokens.size());
  std::iota(order.begin(), order.end(), 0);
  std::ranges::sort(order, {}, [&](uint32_t index) {
    const Token& token = tokens.sides[kTarget].paired[index];
    return std::pair(token.pass, token.index);
  });
  std::vector<uint32_t> places(order.size());
  for (uint32_t place = 0; place < order.size(); ++place) places[order[place]] = place;
  for (TokenSide& side : tokens.sides) {
    const std::vector<Token> unsorted = side.paired;
    for (size_t place = 0; place < order.size(); ++place) side.paired[place] = unsorted[order[place]];
  }
  for (Fork& fork : tokens.forks) {
    if (fork.last_shared != kNoIndex) fork.last_shared = places[fork.last_shared];
  }
}

// A packed row without positions is one text, of which the other side shows the parts.
void NumberParts(TokenSide& own, const TokenSide& other) {
  std::vector<uint32_t> order(own.paired.size());
  std::iota(order.begin(), order.end(), 0);
  std::ranges::stable_sort(order, {},
                           [&](uint32_t token) { return std::pair(own.paired[token].pass, own.paired[token].index); });
  own.part_ends.assign(own.batches.size(), 0);
  for (size_t at = 0; at < order.size(); ++at) {
    Token& token = own.paired[order[at]];
    if (token.end != kNoIndex ||
        (at + 1 < order.size() && other.paired[order[at + 1]].text != other.paired[order[at]].text))
      token.part_end = own.part_ends[token.pass]++;
  }
}

}  // namespace

bool Tokens::HaveEqualBatches() const {
  return std::ranges::equal(sides[kTarget].batches, sides[kGolden].batches,
                            [](const Batch& a, const Batch& b) { return a.rows == b.rows && a.length == b.length; });
}

bool Tokens::AreLaidOutAlike() const {
  const auto place_in = [](const TokenSide& side) {
    return [&side](const Token& token) {
      const int64_t length = side.batches[token.pass].length;
      return std::tuple(token.pass, token.index / length, token.index % length);
    };
  };
  return std::ranges::equal(sides[kTarget].paired, sides[kGolden].paired, {}, place_in(sides[kTarget]),
                            place_in(sides[kGolden]));
}

std::vector<std::vector<int64_t>> TextsOf(std::vector<Batch> batches) {
  TokenSide side{std::move(batches)};
  std::vector<std::vector<int64_t>> texts;
  for (const Text& text : TextBuilder(side, {}).Take()) {
    std::vector<int64_t>& ids = texts.emplace_back();
    for (const Token& token : WithoutPadding(text)) ids.push_back(token.id);
  }
  return texts;
}

std::string PlaceOf(const Token& token, TokenKind kind) {
  return kind == TokenKind::kSamples ? Format("sample {}", token.text)
                                     : Format("token {} of text {}", token.position, token.text);
}

Tokens AlignTokens(Batches batches) {
  Tokens tokens{.kind = batches.kind};
  std::array<std::vector<Text>, 2> texts;
  for (const size_t side : {kTarget, kGolden}) tokens.sides[side].batches = std::move(batches.sides[side]);
  for (const size_t side : {kGolden, kTarget, kGolden})
    texts[side] = TextBuilder(tokens.sides[side], texts[1 - side]).Take();
  TextMatcher(texts, tokens).Match();
  SortByTarget(tokens);
  for (const size_t side : {kTarget, kGolden}) NumberParts(tokens.sides[side], tokens.sides[1 - side]);
  return tokens;
}

}  // namespace opdiff::port
