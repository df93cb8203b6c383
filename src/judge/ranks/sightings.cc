// Links ranks whose communications were not recorded, by what these leave behind.
#include <algorithm>
#include <map>
#include <unordered_map>

#include "base/text.h"
#include "judge/limits.h"
#include "judge/ranks/links.h"
#include "judge/ranks/print.h"
#include "judge/ranks/replicas.h"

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
