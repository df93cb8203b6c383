#include "formats/tensors/rank_files.h"

#include <algorithm>
#include <set>
#include <unordered_map>

#include "base/format.h"
#include "base/hash.h"
#include "base/text.h"
#include "formats/tensors/dtensor.h"
#include "tensor/blocks.h"

namespace opdiff {
namespace {

// What one rank holds under a key.
struct Held {
  const RankFile* file;
  const NamedTensor* value;
};

const RankShare* AsShare(const NamedTensor& value) { return dynamic_cast<const RankShare*>(value.tensor.get()); }

TensorPtr JoinTensor(const std::string& name, const std::vector<Held>& all) {
  const Tensor& first = *all[0].value->tensor;
  const auto lost = [&](const std::string& why) { return LostTensor(first.dtype(), first.shape(), name + why); };
  std::vector<Chunk> chunks;
  for (const auto& [file, value] : all) {
    const Tensor& tensor = *value->tensor;
    if (tensor.dtype() != first.dtype() || tensor.shape() != first.shape()) {
      return lost(Format(" is {} {} in {}, but {} {} in {}; keep only the files of one save", Name(first.dtype()),
                         ShapeText(first.shape()), all[0].file->name, Name(tensor.dtype()), ShapeText(tensor.shape()),
                         file->name));
    }
    const RankShare* share = AsShare(*value);
    if (share == nullptr) {
      chunks.push_back({Shape(tensor.shape().size()), value->tensor, file->name});
      continue;
    }
    if (!share->parts().problem.empty()) return lost(Format(" in {} {}", file->name, share->parts().problem));
    for (const Chunk& chunk : share->parts().chunks) chunks.push_back({chunk.offsets, chunk.tensor, file->name});
  }
  return JoinChunks(name, first.dtype(), first.shape(), chunks);
}

// Two weights are tied if they are so on every rank.
std::string JoinStorage(const std::vector<Held>& all) {
  uint64_t hash = 0;
  for (const auto& [file, value] : all) {
    if (value->storage.empty()) return "";
    hash = Mix(Mix(hash, file->name), value->storage);
  }
  return std::to_string(hash);
}

bool SameValue(const NamedTensor& a, const NamedTensor& b) {
  if (a.sort != b.sort || a.sort == Sort::kTensor || a.text != b.text) return false;
  return !a.tensor || (a.tensor->shape() == b.tensor->shape() && SameBytes(*a.tensor, *b.tensor));
}

void AddJoined(const std::string& origin, const std::vector<Held>& all, std::vector<NamedTensor>& out) {
  const NamedTensor& first = *all[0].value;
  const auto holds = [&](const auto& test) {
    return std::ranges::all_of(all, [&](const Held& held) { return test(*held.value); });
  };
  if (holds([](const NamedTensor& value) { return value.sort == Sort::kTensor; })) {
    NamedTensor& joined = out.emplace_back(first);
    joined.tensor = JoinTensor(Format("{}: {}", origin, Printable(first.key, 100)), all);
    joined.storage = JoinStorage(all);
  } else if (holds([&](const NamedTensor& value) { return SameValue(first, value); })) {
    out.push_back(first);
  } else {
    for (const auto& [file, value] : all) {
      NamedTensor& own = out.emplace_back(*value);
      own.key = Format("rank{}.{}", file->rank, value->key);
      own.storage.clear();
    }
  }
}

std::optional<int64_t> WriterOf(const RankFile& file) {
  for (const NamedTensor& value : file.content.tensors) {
    if (const RankShare* share = AsShare(value); share != nullptr && share->parts().writer)
      return share->parts().writer;
  }
  return std::nullopt;
}

// The parts would join all the same, but a loader goes by the files' names. Those may count the ranks of one group
// only, so just the same numbers in another order are a fault.
void RequireOwnNames(const std::string& origin, const std::vector<RankFile>& files) {
  std::multiset<std::optional<int64_t>> named;
  std::multiset<std::optional<int64_t>> writers;
  for (const RankFile& file : files) {
    named.emplace(file.rank);
    writers.insert(WriterOf(file));
  }
  if (named != writers) return;
  for (const RankFile& file : files) {
    if (const int64_t writer = WriterOf(file).value_or(0); writer != file.rank) {
      Fail("{}: {} has the parts of rank {}; give each file the name that it was saved under", origin, file.name,
           writer);
    }
  }
}

}  // namespace

std::optional<uint64_t> RanksBehind(const TensorFile& content) {
  std::optional<uint64_t> ranks;
  for (const NamedTensor& value : content.tensors) {
    if (const RankShare* share = AsShare(value)) ranks = std::max(ranks.value_or(0), share->parts().ranks);
  }
  return ranks;
}

TensorFile JoinRankFiles(const std::string& origin, const std::vector<RankFile>& files) {
  RequireOwnNames(origin, files);
  TensorFile joined;
  std::vector<std::vector<Held>> by_key;
  std::unordered_map<std::string_view, size_t> places;
  std::set<std::pair<std::string_view, bool>> skipped;
  for (const RankFile& file : files) {
    for (const NamedTensor& value : file.content.tensors) {
      const auto [place, is_new] = places.try_emplace(value.key, by_key.size());
      if (is_new) by_key.emplace_back();
      by_key[place->second].push_back({&file, &value});
    }
    for (const SkippedItem& item : file.content.skipped) {
      if (skipped.emplace(item.key, item.is_data).second) joined.skipped.push_back(item);
    }
    AddMessages(file.content.notes, joined.notes);
  }
  for (const std::vector<Held>& all : by_key) AddJoined(origin, all, joined.tensors);
  return joined;
}

}  // namespace opdiff
