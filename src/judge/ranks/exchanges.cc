// Links the records of one communication on its ranks: by group and kind, then in order.
#include <algorithm>
#include <map>
#include <set>
#include <tuple>

#include "judge/limits.h"
#include "judge/ranks/links.h"

namespace opdiff {
namespace {

struct Participant {
  uint32_t member;
  const Exchange* exchange;
};

// The communications of one kind among the same ranks.
struct Series {
  std::vector<int64_t> absent;  // Members that were not compared.
  std::vector<std::vector<Participant>> collectives;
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
      for (const std::vector<Participant>& participants : series.collectives) AddCollective(participants, links);
    }
  }

 private:
  const Channel& ChannelOf(const Participant& participant) const {
    return step_[participant.member].trace->channels.at(participant.exchange->channel);
  }

  // A send and its receive are a group of two, in the order of the data.
  Series& SeriesOf(const Channel& channel, int64_t rank) {
    const bool sends = channel.route == Route::kSend;
    const bool point_to_point = sends || channel.route == Route::kReceive;
    std::vector<int64_t> group = channel.group.empty() ? world_ : channel.group;
    if (point_to_point) group = {sends ? rank : channel.peer, sends ? channel.peer : rank};
    const auto [found, is_new] = series_.try_emplace({point_to_point ? "" : channel.api, group});
    for (const int64_t other : is_new ? group : std::vector<int64_t>()) {
      if (other >= 0 && !std::ranges::binary_search(step_, other, {}, &RankState::rank))
        found->second.absent.push_back(other);
    }
    return found->second;
  }

  void Enter(uint32_t index) {
    RankState& member = step_[index];
    const RankTrace& trace = *member.trace;
    std::vector<Series*> by_channel;
    by_channel.reserve(trace.channels.size());
    for (const Channel& channel : trace.channels) by_channel.push_back(&SeriesOf(channel, member.rank()));
    std::map<const Series*, size_t> turns;
    std::vector<bool> used(trace.channels.size());
    for (const Exchange& exchange : trace.exchanges) {
      Series& series = *by_channel.at(exchange.channel);
      const size_t turn = turns[&series]++;
      if (turn == series.collectives.size()) series.collectives.emplace_back();
      series.collectives[turn].push_back({index, &exchange});
      if (!series.absent.empty()) NoteAbsent(member, exchange, series.absent, !used[exchange.channel]);
      used[exchange.channel] = true;
    }
    for (Candidate& candidate : member.candidates) {
      if (candidate.site.output && candidate.finding->communicates)
        at_outputs_.try_emplace({index, candidate.site.op}, &candidate);
    }
  }

  // The first use of a channel casts doubt on all that follows; a later one only on itself.
  static void NoteAbsent(RankState& member, const Exchange& exchange, const std::vector<int64_t>& absent,
                         bool is_first) {
    const Channel& channel = member.trace->channels[exchange.channel];
    if (!Receives(channel, member.rank())) return;
    const uint64_t moment = Moment(exchange.op, true);
    for (Candidate& candidate : member.candidates) {
      if (candidate.moment() != moment && !(is_first && candidate.moment() > moment && candidate.LacksOwnEvidence()))
        continue;
      for (const int64_t rank : absent) {
        if (channel.route != Route::kFromRoot || Sends(channel, rank)) candidate.finding->others.unseen.push_back(rank);
      }
    }
  }

  void AddCollective(const std::vector<Participant>& participants, std::vector<Link>& links) {
    Link tainted;
    std::vector<Participant> sound;
    for (const Participant& participant : participants) {
      if (!Sends(ChannelOf(participant), step_[participant.member].rank())) continue;
      if (participant.exchange->sent == State::kInherited) tainted.sources.push_back(EndOf(participant));
      if (participant.exchange->sent == State::kRounding) sound.push_back(participant);
    }
    Link rounded{.sound = true};
    const auto worst = std::ranges::max_element(
        sound, {}, [](const Participant& participant) { return participant.exchange->sent_error; });
    for (const Participant& participant : participants) {
      Link::End sink = EndOf(participant);
      if (const auto found = at_outputs_.find({participant.member, participant.exchange->op});
          found != at_outputs_.end())
        sink.candidate = found->second;
      // A reduction may leave partial sums on the ranks that are not its root.
      const Channel& channel = ChannelOf(participant);
      if (!Receives(channel, step_[participant.member].rank()) &&
          (sink.candidate == nullptr || channel.route == Route::kSend))
        continue;
      if (!tainted.sources.empty()) tainted.sinks.push_back(sink);
      if (sink.candidate == nullptr || sound.empty()) continue;
      const Finding& found = *sink.candidate->finding;
      if (found.cause != Cause::kTolerance && found.error <= limits::kOneOperator * worst->exchange->sent_error)
        rounded.sinks.push_back(sink);
      if (tainted.sources.empty()) NoteSound(sound, *sink.candidate->finding);
    }
    if (!tainted.sinks.empty()) links.push_back(std::move(tainted));
    if (rounded.sinks.empty()) return;
    rounded.sources = {EndOf(*worst)};
    links.push_back(std::move(rounded));
  }

  void NoteSound(const std::vector<Participant>& sound, Finding& finding) const {
    for (const Participant& participant : sound) finding.others.sound.push_back(step_[participant.member].rank());
  }

  static Link::End EndOf(const Participant& participant) {
    return {participant.member, Moment(participant.exchange->op, true), participant.member, nullptr,
            participant.exchange->name};
  }

  Step& step_;
  const std::vector<int64_t>& world_;
  std::map<std::pair<std::string, std::vector<int64_t>>, Series> series_;
  std::map<std::pair<uint32_t, uint32_t>, Candidate*> at_outputs_;  // By member and operator.
};

}  // namespace

void LinkExchanges(Step& step, const std::vector<int64_t>& world, std::vector<Link>& links) {
  Linker(step, world).AddLinks(links);
}

}  // namespace opdiff
