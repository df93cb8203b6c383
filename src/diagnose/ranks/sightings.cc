// Links ranks whose communications were not recorded, by what these leave behind.
#include <algorithm>
#include <map>
#include <unordered_map>

#include "base/text.h"
#include "diagnose/ranks/links.h"
#include "diagnose/ranks/print.h"
#include "diagnose/ranks/replicas.h"

namespace opdiff {
namespace {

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
    for (Claim& claim : step[member].claims) {
      if (MayHideExchange(claim)) visit(*step[member].trace, claim, Link::End{member, claim.moment(), member, &claim});
    }
  }
}

template <typename Visit>
void ForEachSighting(const Step& step, Visit visit) {
  for (uint32_t member = 0; member < step.size(); ++member) {
    for (const Sighting& seen : step[member].trace->sightings)
      visit(*step[member].trace, seen, Link::End{member, Moment(seen.op, seen.output), member});
  }
}

// An all-reduce leaves the same tensor on all its ranks, and a send leaves one rank's output as another's input. The
// very tensor for which one rank is blamed is then one that another inherits, or has made.
void LinkSameTensors(Step& step, std::vector<Link>& links) {
  KeyedLinks spoiled;
  KeyedLinks sound(true);
  ForEachSuspect(step, [&](const RankTrace&, const Claim& claim, const Link::End& sink) {
    if (claim.symptom.print == 0) return;
    spoiled.AddSink(Mix(claim.symptom.print, claim.symptom.output ? 1 : 0), sink);
    if (!claim.symptom.output) sound.AddSink(claim.symptom.print, sink);
  });
  ForEachSighting(step, [&](const RankTrace&, const Sighting& seen, const Link::End& source) {
    if (seen.state == State::kRounding) return sound.AddSource(seen.print, source);
    const bool inherited = seen.state == State::kInherited;
    if (seen.output && inherited) spoiled.AddSource(Mix(seen.print, 1), source);
    if (seen.output || inherited) spoiled.AddSource(Mix(seen.print, 0), source);
  });
  spoiled.MoveTo(links);
  sound.MoveTo(links);
}

// A reduce-scatter leaves each rank another tensor. Ranks with the same operators and data but other weights are
// shards of one model, and exchange in its parallel layers or between modules.
void LinkShards(Step& step, std::vector<Link>& links) {
  const auto key = [](const RankTrace& trace, uint64_t moment) { return Mix(Mix(trace.program, trace.data), moment); };
  KeyedLinks shards;
  ForEachSuspect(step, [&](const RankTrace& trace, const Claim& claim, Link::End sink) {
    const std::string type = Lowercase(claim.finding->op_type);
    sink.party = trace.weights;
    if (trace.exchanges.empty() && (claim.Circumstantial() || Contains(type, "parallel") || Contains(type, "row")))
      shards.AddSink(key(trace, sink.moment), sink);
  });
  ForEachSighting(step, [&](const RankTrace& trace, const Sighting& seen, Link::End source) {
    source.party = trace.weights;
    if (seen.state == State::kInherited) shards.AddSource(key(trace, source.moment), source);
  });
  shards.MoveTo(links);
}

// A cast between two stages of a pipeline changes the tensor, and hardly its error.
void LinkStages(Step& step, std::vector<Link>& links) {
  constexpr double kAlike = 1.05;
  constexpr size_t kMostSources = 16;
  std::multimap<double, Link::End> results;
  ForEachSighting(step, [&](const RankTrace& trace, const Sighting& seen, Link::End source) {
    source.party = trace.weights;
    if (seen.leaves && seen.state != State::kRounding && seen.error > 0) results.emplace(seen.error, source);
  });
  ForEachSuspect(step, [&](const RankTrace& trace, const Claim& claim, Link::End sink) {
    const double error = claim.finding->error;
    if (claim.finding->cause != Cause::kInputData || !claim.symptom.floats || !trace.exchanges.empty() || !(error > 0))
      return;
    sink.party = trace.weights;
    Link link{.sinks = {sink}};
    for (auto at = results.lower_bound(error / kAlike);
         at != results.end() && at->first <= error * kAlike && link.sources.size() < kMostSources; ++at) {
      if (step[at->second.member].trace->data != trace.data) link.sources.push_back(at->second);
    }
    if (!link.sources.empty()) links.push_back(std::move(link));
  });
}

}  // namespace

bool MayHideExchange(const Claim& claim) {
  return claim.Circumstantial() ||
         (!claim.proven && claim.finding->cause == Cause::kKernel && !claim.finding->communicates);
}

void LinkSightings(Step& step, std::vector<Link>& links) {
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
    for (Claim& claim : step[member].claims) {
      if (claim.finding->cause == Cause::kWeight) link.sinks.push_back({member, claim.moment(), member, &claim});
    }
    links.push_back(std::move(link));
  }
}

}  // namespace opdiff
