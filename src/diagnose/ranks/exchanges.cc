// Links the records of one communication on its ranks: by group and kind, then in order.
#include <algorithm>
#include <map>
#include <set>
#include <tuple>

#include "diagnose/ranks/links.h"

namespace opdiff {
namespace {

// As for any operator, an output may be this much further off than the worst input.
constexpr double kGrowth = 3;

struct Seat {
  uint32_t member;
  const Exchange* exchange;
};

// The communications of one kind among the same ranks.
struct Series {
  std::vector<int64_t> absent;  // Members that were not compared.
  std::vector<std::vector<Seat>> meetings;
};

bool Sends(const Channel& channel, int64_t rank) {
  if (channel.route == Route::kFromRoot) return channel.peer < 0 || channel.peer == rank;
  return channel.route != Route::kReceive;
}

bool Receives(const Channel& channel, int64_t rank) {
  if (channel.route == Route::kToRoot) return channel.peer < 0 || channel.peer == rank;
  return channel.route != Route::kSend;
}

class Linker {
 public:
  Linker(Step& step, const std::vector<int64_t>& world) : step_(step), world_(world) {
    for (uint32_t member = 0; member < step.size(); ++member) Enter(member);
  }

  void AddLinks(std::vector<Link>& links) {
    for (const auto& [key, series] : series_) {
      for (const std::vector<Seat>& seats : series.meetings) AddMeeting(seats, links);
    }
  }

 private:
  const Channel& ChannelOf(const Seat& seat) const {
    return step_[seat.member].trace->channels.at(seat.exchange->channel);
  }

  // A send and its receive are a group of two, in the order of the data.
  Series& SeriesOf(const Channel& channel, int64_t rank) {
    const bool sends = channel.route == Route::kSend;
    const bool point_to_point = sends || channel.route == Route::kReceive;
    std::vector<int64_t> group = channel.group.empty() ? world_ : channel.group;
    if (point_to_point) group = {sends ? rank : channel.peer, sends ? channel.peer : rank};
    const auto [found, is_new] = series_.try_emplace({point_to_point ? "" : channel.api, group});
    for (const int64_t other : is_new ? group : std::vector<int64_t>()) {
      if (other >= 0 && !std::ranges::binary_search(step_, other, {}, &Member::rank))
        found->second.absent.push_back(other);
    }
    return found->second;
  }

  void Enter(uint32_t index) {
    Member& member = step_[index];
    const RankTrace& trace = *member.trace;
    std::vector<Series*> by_channel;
    by_channel.reserve(trace.channels.size());
    for (const Channel& channel : trace.channels) by_channel.push_back(&SeriesOf(channel, member.rank()));
    std::map<const Series*, size_t> turns;
    std::vector<bool> used(trace.channels.size());
    for (const Exchange& exchange : trace.exchanges) {
      Series& series = *by_channel.at(exchange.channel);
      const size_t turn = turns[&series]++;
      if (turn == series.meetings.size()) series.meetings.emplace_back();
      series.meetings[turn].push_back({index, &exchange});
      if (!series.absent.empty()) NoteAbsent(member, exchange, series.absent, !used[exchange.channel]);
      used[exchange.channel] = true;
    }
    for (Claim& claim : member.claims) {
      if (claim.symptom.output && claim.finding->communicates)
        at_outputs_.try_emplace({index, claim.symptom.op}, &claim);
    }
  }

  // The first use of a channel casts doubt on all that follows; a later one only on itself.
  static void NoteAbsent(Member& member, const Exchange& exchange, const std::vector<int64_t>& absent, bool is_first) {
    const Channel& channel = member.trace->channels[exchange.channel];
    if (!Receives(channel, member.rank())) return;
    const uint64_t moment = Moment(exchange.op, true);
    for (Claim& claim : member.claims) {
      if (claim.moment() != moment && !(is_first && claim.moment() > moment && claim.Circumstantial())) continue;
      for (const int64_t rank : absent) {
        if (channel.route != Route::kFromRoot || Sends(channel, rank)) claim.finding->others.unseen.push_back(rank);
      }
    }
  }

  void AddMeeting(const std::vector<Seat>& seats, std::vector<Link>& links) {
    Link spoiled;
    std::vector<Seat> sound;
    for (const Seat& seat : seats) {
      if (!Sends(ChannelOf(seat), step_[seat.member].rank())) continue;
      if (seat.exchange->sent == State::kInherited) spoiled.sources.push_back(EndOf(seat));
      if (seat.exchange->sent == State::kRounding) sound.push_back(seat);
    }
    Link rounded{.sound = true};
    const auto worst = std::ranges::max_element(sound, {}, [](const Seat& seat) { return seat.exchange->sent_error; });
    for (const Seat& seat : seats) {
      Link::End sink = EndOf(seat);
      if (const auto found = at_outputs_.find({seat.member, seat.exchange->op}); found != at_outputs_.end())
        sink.claim = found->second;
      // A reduction may leave partial sums on the ranks that are not its root.
      const Channel& channel = ChannelOf(seat);
      if (!Receives(channel, step_[seat.member].rank()) && (sink.claim == nullptr || channel.route == Route::kSend))
        continue;
      if (!spoiled.sources.empty()) spoiled.sinks.push_back(sink);
      if (sink.claim == nullptr || sound.empty()) continue;
      const Finding& claimed = *sink.claim->finding;
      if (claimed.cause != Cause::kTolerance && claimed.error <= kGrowth * worst->exchange->sent_error)
        rounded.sinks.push_back(sink);
      if (spoiled.sources.empty()) NoteSound(sound, *sink.claim->finding);
    }
    if (!spoiled.sinks.empty()) links.push_back(std::move(spoiled));
    if (rounded.sinks.empty()) return;
    rounded.sources = {EndOf(*worst)};
    links.push_back(std::move(rounded));
  }

  void NoteSound(const std::vector<Seat>& sound, Finding& finding) const {
    for (const Seat& seat : sound) finding.others.sound.push_back(step_[seat.member].rank());
  }

  static Link::End EndOf(const Seat& seat) {
    return {seat.member, Moment(seat.exchange->op, true), seat.member, nullptr, seat.exchange->name};
  }

  Step& step_;
  const std::vector<int64_t>& world_;
  std::map<std::pair<std::string, std::vector<int64_t>>, Series> series_;
  std::map<std::pair<uint32_t, uint32_t>, Claim*> at_outputs_;  // By member and operator.
};

}  // namespace

void LinkExchanges(Step& step, const std::vector<int64_t>& world, std::vector<Link>& links) {
  Linker(step, world).AddLinks(links);
}

}  // namespace opdiff
