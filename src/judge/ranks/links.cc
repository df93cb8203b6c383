// Links the records of one communication on its ranks: by group and kind, then in order.

#include "judge/ranks/links.h"

#include <algorithm>
#include <map>
#include <tuple>
#include <unordered_map>

#include "base/text.h"
#include "judge/limits.h"
#include "judge/ranks/replicas.h"
#include "judge/ranks/trace.h"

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

// Links ranks whose communications were not recorded, by what these leave behind.

// Links by a key, which only a sink brings into being.
class KeyedLinks {
 public:
  explicit KeyedLinks(bool sound = false) : sound_(sound) {}

  void AddSink(uint64_t key, const Link::End& sink) { links_[key].sinks.push_back(sink); }
  void AddSource(uint64_t key, const Link::End& source) {
    if (const auto found = links_.find(key); found != links_.end()) found->second.sources.push_back(source);
  }
  void MoveTo(std::vector<Link>& links) {
    for (auto& [key, link] : links_) {
      link.sound = sound_;
      if (!link.sources.empty()) links.push_back(std::move(link));
    }
  }

 private:
  bool sound_;
  std::map<uint64_t, Link> links_;
};

template <typename Visit>
void ForEachSuspect(Step& step, Visit visit) {
  for (uint32_t member = 0; member < step.size(); ++member) {
    for (Candidate& candidate : step[member].candidates) {
      if (MayHideExchange(candidate))
        visit(*step[member].trace, candidate, Link::End{member, candidate.moment(), member, &candidate});
    }
  }
}

template <typename Visit>
void ForEachOccurrence(const Step& step, Visit visit) {
  for (uint32_t member = 0; member < step.size(); ++member) {
    for (const Occurrence& seen : step[member].trace->occurrences)
      visit(*step[member].trace, seen, Link::End{member, Moment(seen.op, seen.output), member});
  }
}

// An all-reduce leaves the same tensor on all its ranks, and a send leaves one rank's output as another's input. The
// very tensor for which one rank is blamed is then one that another inherits, or has made.
void LinkSameTensors(Step& step, std::vector<Link>& links) {
  KeyedLinks tainted;
  KeyedLinks sound(true);
  ForEachSuspect(step, [&](const RankTrace&, const Candidate& candidate, const Link::End& sink) {
    if (candidate.site.hash == 0) return;
    tainted.AddSink(Mix(candidate.site.hash, candidate.site.output ? 1 : 0), sink);
    if (!candidate.site.output) sound.AddSink(candidate.site.hash, sink);
  });
  ForEachOccurrence(step, [&](const RankTrace&, const Occurrence& seen, const Link::End& source) {
    if (seen.state == State::kRounding) return sound.AddSource(seen.hash, source);
    const bool inherited = seen.state == State::kInherited;
    if (seen.output && inherited) tainted.AddSource(Mix(seen.hash, 1), source);
    if (seen.output || inherited) tainted.AddSource(Mix(seen.hash, 0), source);
  });
  tainted.MoveTo(links);
  sound.MoveTo(links);
}

// A reduce-scatter leaves each rank another tensor. Ranks with the same operators and data but other weights are
// shards of one model, and exchange in its parallel layers or between modules.
void LinkShards(Step& step, std::vector<Link>& links) {
  const auto key = [](const RankTrace& trace, uint64_t moment) { return Mix(Mix(trace.program, trace.data), moment); };
  KeyedLinks shards;
  ForEachSuspect(step, [&](const RankTrace& trace, const Candidate& candidate, Link::End sink) {
    const std::string type = Lowercase(candidate.finding->op_type);
    sink.group = trace.weights;
    if (trace.exchanges.empty() &&
        (candidate.LacksOwnEvidence() || Contains(type, "parallel") || Contains(type, "row")))
      shards.AddSink(key(trace, sink.moment), sink);
  });
  ForEachOccurrence(step, [&](const RankTrace& trace, const Occurrence& seen, Link::End source) {
    source.group = trace.weights;
    if (seen.state == State::kInherited) shards.AddSource(key(trace, source.moment), source);
  });
  shards.MoveTo(links);
}

// A cast between two stages of a pipeline changes the tensor, and hardly its error.
void LinkStages(Step& step, std::vector<Link>& links) {
  constexpr size_t kMostSources = 16;
  std::multimap<double, Link::End> results;
  ForEachOccurrence(step, [&](const RankTrace& trace, const Occurrence& seen, Link::End source) {
    source.group = trace.weights;
    if (seen.leaves && seen.state != State::kRounding && seen.error > 0) results.emplace(seen.error, source);
  });
  ForEachSuspect(step, [&](const RankTrace& trace, const Candidate& candidate, Link::End sink) {
    const double error = candidate.finding->error;
    if (candidate.finding->cause != Cause::kInputData || !candidate.site.floats || !trace.exchanges.empty() ||
        !(error > 0))
      return;
    sink.group = trace.weights;
    Link link{.sinks = {sink}};
    for (auto at = results.lower_bound(error / limits::kErrorAfterCast);
         at != results.end() && at->first <= error * limits::kErrorAfterCast && link.sources.size() < kMostSources;
         ++at) {
      if (step[at->second.member].trace->data != trace.data) link.sources.push_back(at->second);
    }
    if (!link.sources.empty()) links.push_back(std::move(link));
  });
}

}  // namespace

void LinkExchanges(Step& step, const std::vector<int64_t>& world, std::vector<Link>& links) {
  Linker(step, world).AddLinks(links);
}

bool MayHideExchange(const Candidate& candidate) {
  return candidate.LacksOwnEvidence() ||
         (!candidate.proven && candidate.finding->cause == Cause::kKernel && !candidate.finding->communicates);
}

void LinkOccurrences(Step& step, std::vector<Link>& links) {
  LinkSameTensors(step, links);
  LinkShards(step, links);
  LinkStages(step, links);
}

void LinkWeights(Step& step, std::vector<Link>& links) {
  // A rank that a fault had reached inherits a wrong weight. Another that has the same one was trained with it.
  std::unordered_map<uint64_t, std::pair<uint32_t, const Replica*>> inherited;
  for (uint32_t member = 0; member < step.size(); ++member) {
    if (step[member].carried == nullptr) continue;
    for (const Replica& replica : step[member].trace->replicas) {
      if (replica.kind == ReplicaKind::kWeight && replica.state == State::kInherited)
        inherited.try_emplace(replica.key, member, &replica);
    }
  }
  for (uint32_t member = 0; member < step.size() && !inherited.empty(); ++member) {
    Link link;
    for (const Replica& replica : step[member].trace->replicas) {
      const auto found = replica.state == State::kFaulty ? inherited.find(replica.key) : inherited.end();
      if (found == inherited.end() || !Agree(replica, *found->second.second)) continue;
      link.sources = {{found->second.first, 0, found->second.first}};
      break;
    }
    if (link.sources.empty()) continue;
    for (Candidate& candidate : step[member].candidates) {
      if (candidate.finding->cause == Cause::kWeight)
        link.sinks.push_back({member, candidate.moment(), member, &candidate});
    }
    links.push_back(std::move(link));
  }
}

}  // namespace opdiff
