#include "read/ascend/executions.h"

#include <algorithm>
#include <unordered_map>

#include "base/fail.h"
#include "base/text.h"
#include "read/ascend/rules.h"
#include "tensor/same_bytes.h"

namespace opdiff::ascend {
namespace {

bool SameBytes(const Item& a, const Item& b) {
  try {
    return opdiff::SameBytes(*a.tensor.Open(), *b.tensor.Open());
  } catch (const Error&) {
    return false;  // What cannot be read may differ.
  }
}

bool Repeats(const Record& record, const Record& other) {
  const auto all_in_other = [&](Role role) {
    return std::ranges::all_of(record.Items(role), [&](const Item& item) {
      const Item* same = other.Find(role, item.index);
      return same != nullptr && SameBytes(item, *same);
    });
  };
  return record.problem.empty() && all_in_other(Role::kInput) && all_in_other(Role::kOutput);
}

// One file is written when the operator has run. A nano device's addresses are offsets into several memories.
void MarkOverwritten(Record& file) {
  for (Item& input : file.inputs) {
    const auto same_place = [&](const Item& output) { return output.tensor.address == input.tensor.address; };
    input.overwritten = input.tensor.address != 0 && !input.nano && std::ranges::any_of(file.outputs, same_place);
  }
}

// An eager call or a collective has its inputs dumped before it runs, and its outputs into another file afterwards.
std::vector<Record> JoinHalves(std::vector<Record> files) {
  std::vector<Record> executions;
  for (Record& file : files) {
    const bool follows_inputs =
        !executions.empty() && !executions.back().inputs.empty() && executions.back().outputs.empty();
    if (follows_inputs && file.inputs.empty() && !file.outputs.empty()) {
      file.inputs = std::move(executions.back().inputs);
      executions.pop_back();
    }
    executions.push_back(std::move(file));
  }
  return executions;
}

// A model's input is dumped after each of its readers. A copy adds nothing if it repeats the one before it, or if it is
// the result of a reader that worked in place.
void DropCopiesOfInputs(std::vector<std::vector<Record>>& names) {
  const auto is_input = [](const std::vector<Record>& executions) { return IsModelInputType(executions[0].type); };
  if (std::ranges::none_of(names, is_input)) return;
  std::unordered_multimap<uint64_t, const Item*> results;
  for (const std::vector<Record>& executions : names) {
    if (is_input(executions)) continue;
    for (const Record& record : executions) {
      for (const Item& output : record.outputs) {
        if (output.tensor.address != 0 && !output.nano) results.emplace(output.tensor.address, &output);
      }
    }
  }
  const auto is_result = [&](const Record& copy) {
    if (copy.outputs.size() != 1) return false;
    const auto [first, last] = results.equal_range(copy.outputs[0].tensor.address);
    return std::any_of(first, last, [&](const auto& result) { return SameBytes(copy.outputs[0], *result.second); });
  };
  for (std::vector<Record>& copies : names) {
    if (!is_input(copies)) continue;
    std::vector<Record> kept;
    for (Record& copy : copies) {
      if (!is_result(copy) && (kept.empty() || !Repeats(copy, kept.back()))) kept.push_back(std::move(copy));
    }
    // It was there before any operator ran.
    if (!kept.empty()) kept[0].timestamp = 0;
    copies = std::move(kept);
  }
}

void AddEach(std::vector<Record> executions, std::vector<Record>& records) {
  for (size_t i = 0; i < executions.size(); ++i) {
    Record& record = records.emplace_back(std::move(executions[i]));
    if (i == 0) continue;
    record.key += Format("#{}", i + 1);
    record.name += Format("#{}", i + 1);
  }
}

// A call ends after its kernels, which a coarse clock may not show.
void SortByTime(std::vector<Record>& records) {
  std::ranges::stable_sort(records, {}, [](const Record& record) {
    return std::tuple(record.timestamp, record.call ? record.call->number : 0, record.call && !record.call->of_kernel);
  });
}

// By record.
std::vector<bool> RanEquallyOften(const DumpSet& dumps, const DumpSet& other) {
  std::vector<bool> equally;
  for (const Record& record : dumps.records()) {
    const Record* same = record.earlier.empty() ? nullptr : other.FindSame(record, dumps);
    equally.push_back(same != nullptr && same->earlier.size() == record.earlier.size());
  }
  return equally;
}

void Separate(const std::vector<bool>& chosen, DumpSet& dumps) {
  if (std::ranges::count(chosen, true) == 0) return;
  dumps.Edit([&](std::vector<Record>& records, std::vector<std::string>& /*losses*/) {
    std::vector<Record> separate;
    for (size_t i = 0; i < records.size(); ++i) {
      std::vector<Record> executions;
      if (chosen[i]) executions.swap(records[i].earlier);
      executions.push_back(std::move(records[i]));
      AddEach(std::move(executions), separate);
    }
    SortByTime(separate);
    records = std::move(separate);
  });
}

}  // namespace

std::vector<Record> GatherExecutions(std::vector<std::vector<Record>> files) {
  for (std::vector<Record>& of_name : files) {
    std::ranges::for_each(of_name, MarkOverwritten);
    of_name = JoinHalves(std::move(of_name));
  }
  DropCopiesOfInputs(files);
  std::vector<Record> records;
  for (std::vector<Record>& executions : files) {
    if (executions.empty() || executions[0].call) {
      AddEach(std::move(executions), records);
      continue;
    }
    records.push_back(std::move(executions.back()));
    executions.pop_back();
    records.back().earlier = std::move(executions);
  }
  SortByTime(records);
  return records;
}

void SeparateExecutions(DumpSet& target, DumpSet& golden) {
  const std::vector<bool> of_target = RanEquallyOften(target, golden);
  const std::vector<bool> of_golden = RanEquallyOften(golden, target);
  Separate(of_target, target);
  Separate(of_golden, golden);
}

void NoteDisplaced(DumpSet& dumps) {
  dumps.Edit([&](std::vector<Record>& records, std::vector<std::string>& losses) {
    std::vector<std::string> names;
    for (Record& latest : records) {
      const auto repeats = [&](const Record& earlier) { return Repeats(earlier, latest); };
      if (latest.unread_files == 0 && std::ranges::all_of(latest.earlier, repeats)) continue;
      names.push_back(latest.key);
      latest.earlier.clear();
      latest.unread_files = 0;
    }
    if (names.empty()) return;
    losses.push_back(
        Format("{}: holds several files for {}, and only the latest is compared; give each run a folder "
               "of its own, or move the earlier files away",
               dumps.origin(), Listed(names)));
  });
}

}  // namespace opdiff::ascend
