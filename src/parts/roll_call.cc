#include "parts/roll_call.h"

#include <algorithm>
#include <map>

#include "base/fail.h"
#include "base/text.h"
#include "parts/saved.h"

namespace opdiff {
namespace {

using Parts = std::vector<std::unique_ptr<PartReader>>;

std::vector<Path> ListParts(std::span<const Path> paths, std::vector<std::string>& gaps) {
  std::vector<Path> files;
  for (const Path& path : paths) {
    std::vector<Path> found = IsFolder(path) ? ListFolder(path) : std::vector{path};
    if (IsFolder(path)) std::erase_if(found, [](const Path& file) { return file.extension() != kPartExtension; });
    if (found.empty())
      gaps.push_back(
          Format("{}: holds no part (*{}); give the folder that --part wrote to", path.native(), kPartExtension));
    files.insert(files.end(), found.begin(), found.end());
  }
  return files;
}

Parts OpenParts(const std::vector<Path>& files, WorkerPool& pool, std::vector<std::string>& gaps) {
  Parts parts(files.size());
  std::vector<std::string> failures(files.size());
  pool.ForEach(files.size(), [&](size_t index) {
    try {
      parts[index] = std::make_unique<PartReader>(files[index]);
    } catch (const Error& error) {
      failures[index] = error.what();
    }
  });
  std::ranges::remove_copy(failures, std::back_inserter(gaps), "");
  std::erase(parts, nullptr);
  return parts;
}

const PartReader& MostUsual(const Parts& parts) {
  std::map<std::string, size_t> counts;
  std::vector<const size_t*> by_part;
  for (const auto& part : parts) by_part.push_back(&++counts[Encode(part->head().job)]);
  return *parts[std::ranges::max_element(by_part, {}, [](const size_t* count) { return *count; }) - by_part.begin()];
}

// The options of `job` that `other` lacks.
std::string OwnOptions(const Job& job, const Job& other) {
  std::vector<std::string> own;
  for (const std::vector<std::string>& option : job.invocation.options) {
    if (option.empty() || std::ranges::count(other.invocation.options, option) > 0) continue;
    own.push_back(option.size() == 1 ? option[0] : Format("{} {}", option[0], option[1]));
  }
  if (job.node_local && !other.node_local) own.emplace_back("--node-local");
  return Listed(own);
}

// Completes "was made ...".
std::string HowItDiffers(const Job& job, const Job& usual) {
  const Invocation& asked = job.invocation;
  if (job.version != usual.version) return Format("by opdiff {}, not {}", job.version, usual.version);
  if (asked.target != usual.invocation.target || asked.golden != usual.invocation.golden) {
    return Format("from {} and {}, not {} and {}", asked.target, asked.golden, usual.invocation.target,
                  usual.invocation.golden);
  }
  if (job.parts != usual.parts) return Format("as one of {}, not of {}", Counted(job.parts, "part"), usual.parts);
  if (const std::string more = OwnOptions(job, usual); !more.empty()) return Format("with {}", more);
  if (const std::string fewer = OwnOptions(usual, job); !fewer.empty()) return Format("without {}", fewer);
  if (asked.options != usual.invocation.options) return "with its options in another order";
  if (job.hints != usual.hints) return "from mappings, matrices or graphs with other content";
  return "from dumps with other runs, sizes or times of change";
}

// "0-3, 7 and 9".
std::string MissingIndices(const Parts& parts, uint32_t count) {
  std::vector<std::string> stretches;
  uint32_t next = 0;
  for (size_t at = 0; at <= parts.size(); ++at) {
    const uint32_t end = at < parts.size() ? parts[at]->head().index : count;
    if (end > next) stretches.push_back(end == next + 1 ? Format("{}", next) : Format("{}-{}", next, end - 1));
    next = end + 1;
  }
  return Listed(stretches, 50);
}

void NoteMissing(RollCall& roll) {
  const Job& job = roll.parts[0]->head().job;
  if (roll.parts.size() == job.parts) return;
  const bool one = roll.parts.size() + 1 == job.parts;
  const std::string indices = MissingIndices(roll.parts, job.parts);
  roll.gaps.push_back(Format("{}: {} {} of {} {} missing{}; make {} with --part {}/{}, and merge again",
                             job.invocation.target, one ? "part" : "parts", indices, job.parts, one ? "is" : "are",
                             indices == "0" ? " (parts count from 0)" : "", one ? "it" : "each", one ? indices : "I",
                             job.parts));
}

}  // namespace

RollCall CallRoll(std::span<const Path> paths, WorkerPool& pool) {
  RollCall roll;
  Parts parts = OpenParts(ListParts(paths, roll.gaps), pool, roll.gaps);
  if (parts.empty()) {
    Fail("{}{}", roll.gaps.at(0),
         roll.gaps.size() > 1 ? Format(" (and {} more cannot be read)", roll.gaps.size() - 1) : "");
  }
  const PartReader& usual = MostUsual(parts);
  const std::string usual_job = Encode(usual.head().job);
  std::ranges::stable_sort(parts, {}, [](const auto& part) { return part->head().index; });
  for (auto& part : parts) {
    const PartHead& head = part->head();
    if (Encode(head.job) != usual_job) {
      roll.gaps.push_back(
          Format("{}: was made {}, unlike {}, so it is left out; remove it, or run all parts with one command line",
                 part->name(), HowItDiffers(head.job, usual.head().job), usual.name()));
    } else if (!roll.parts.empty() && roll.parts.back()->head().index == head.index) {
      roll.gaps.push_back(Format(
          "{}: repeats part {}, which {} holds, so it is left out; give each part once, and each task its own number",
          part->name(), head.number().ToString(), roll.parts.back()->name()));
    } else {
      roll.parts.push_back(std::move(part));
    }
  }
  NoteMissing(roll);
  return roll;
}

}  // namespace opdiff
