#include "compare/hints.h"

#include <algorithm>

#include "base/format.h"
#include "base/text.h"
#include "compare/pairs_file.h"
#include "match/mapping.h"

namespace opdiff {
namespace {

HintUse::Listing UseOf(const MappingFile& file) {
  HintUse::Listing listing{.path = file.path};
  for (const MappingEntry& entry : file.entries) {
    listing.entries.push_back({entry.line, entry.used, entry.complaint});
    for (const MappingEntry& slot : entry.slots) listing.entries.push_back({slot.line, slot.used, slot.complaint});
  }
  return listing;
}

}  // namespace

void HintUse::Add(const HintUse& later) {
  AddMessages(later.warnings, warnings);
  for (size_t file = 0; file < later.listings.size(); ++file) {
    if (file == listings.size()) listings.push_back(later.listings[file]);
    const std::vector<Entry>& more = later.listings[file].entries;
    for (size_t index = 0; index < std::min(more.size(), listings[file].entries.size()); ++index) {
      Entry& entry = listings[file].entries[index];
      entry.used = entry.used || more[index].used;
      if (entry.complaint.empty()) entry.complaint = more[index].complaint;
    }
  }
}

std::vector<std::string> HintUse::AllWarnings() const {
  std::vector<std::string> all = warnings;
  for (const Listing& listing : listings) {
    MappingFile file;
    file.path = listing.path;
    for (const Entry& entry : listing.entries)
      file.entries.push_back({.line = entry.line, .used = entry.used, .complaint = entry.complaint});
    file.AddWarnings(all);
  }
  return all;
}

HintFiles::HintFiles(const CompareOptions& options)
    : mappings_(ReadMappings(options.mappings)), matmul_(options.right_matmul), graphs_(options.graphs) {
  // msprobe's mappings say how operators pair.
  const bool has_mappings =
      mappings_.data || mappings_.cell || mappings_.api || mappings_.layer || !options.right_matmul.empty();
  if (!has_mappings) port_ = {options.settings.quantized, options.settings.precision, options.settings.ignore};
  checkpoints_ = {!has_mappings, options.settings.quantized != Quantization::kNone};
  if (options.pairs.empty()) return;
  if (has_mappings || !options.healthy.empty())
    Fail("{}: pairs two implementations, for which mappings, --matmul and --healthy have no use; leave those out",
         options.pairs.native());
  port_->given = ReadPairs(options.pairs);
  port_->insists = true;
}

Stages HintFiles::MakeStages() {
  return {.read_golden = {.call_sites = mappings_.layer.has_value()},
          .prepare = [this](Run& target, Run& golden) { matmul_.Apply(target, golden); },
          .pair = [this](const Run& target, const Run& golden) { return AlignWithHints(target, golden, mappings_); },
          .measure = kForJudge,
          .port = port_,
          .checkpoints = checkpoints_,
          .graphs = graphs_};
}

HintUse HintFiles::Use() const {
  HintUse use{.warnings = mappings_.warnings};
  for (const auto* file : {&mappings_.data, &mappings_.cell, &mappings_.api, &mappings_.layer}) {
    if (file->has_value()) use.listings.push_back(UseOf(**file));
  }
  for (const MappingFile* file : matmul_.Files()) use.listings.push_back(UseOf(*file));
  return use;
}

}  // namespace opdiff
