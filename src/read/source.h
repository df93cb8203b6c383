#pragma once

#include <functional>
#include <memory>
#include <string>
#include <vector>

#include "base/file.h"
#include "base/progress.h"
#include "base/worker_pool.h"
#include "formats/tensors/tensor_file.h"
#include "run/run.h"

// A source is what a path on the command line holds. Each kind of source has a Reader, and source.cc lists them all.
namespace opdiff {

// Where one run lies. Nothing of it has been read.
struct RunPlace {
  RunId id;
  Path path;                // It may be missing: reading then says so.
  std::vector<Path> parts;  // The folders that hold it, where a graph's dumps are spread over several.
  std::string label;        // What messages call a run that opdiff made or was handed, whose path would mean nothing.
};

// What a source's operators are named after. This decides how two sources pair.
enum class Naming : uint8_t {
  kKeys,           // "layers.0.weight"
  kCalls,          // "Torch.add.3.forward"
  kAutogradNodes,  // "NpuConvolutionBackward.0"
  kGraphNodes,     // "block/b/conv"
  kKernels,        // "Default_fc1-Dense_MatMul-op0"
};

struct SourceTraits {
  Naming naming = Naming::kKeys;
  // The runs lie in step<N>/rank<N>. FindRuns walks those folders, and shows the reader one run's folder at a time.
  bool in_rank_folders = false;
  // If set, a run's path is a file that lists its operators, so its size tells the run's. This is its usual name.
  std::string_view index_name;
  bool has_call_sites_in_index = false;
  bool may_be_node_outputs = false;  // It can be the golden of a graph's dumps, for any step and rank.
  bool bound_to_thread = false;      // Its tensors can be opened only while the thread that read it lives.
};

class Reader;

struct Source {
  Path path;
  std::vector<RunPlace> runs;  // By step, then rank. Never empty.
  std::shared_ptr<const Reader> reader;
  SourceTraits traits;
  bool lists_steps = false;  // False if the path itself chooses the step.
  bool lists_ranks = false;
  std::vector<std::string> warnings;
  std::vector<std::string> gaps;
  std::string refusal;  // If set, the source can be listed but not compared, and this says why.
};

class VerifiedWeights;

// The parts of a run that cost time to read, and that not every command needs.
struct ReadOptions {
  bool call_sites = true;
  bool parents = true;
  Path graph;                           // It gives a graph's dumps their edges and their originals. Empty for none.
  VerifiedWeights* verified = nullptr;  // Optional. The runs of one comparison share it.
};

// The graphs that say how Ascend operator dumps pair. Each is an .om or atc's JSON, or empty for none.
struct GraphPaths {
  Path target;
  Path quantization;  // Maps the quantized model's operators to the original's.
  Path golden;        // Of the same model, built with fusion off.

  bool Any() const { return !target.empty() || !quantization.empty() || !golden.empty(); }
};

struct ListedTensor {
  std::string key;
  std::string dtype;
  Shape shape;
  std::array<std::optional<double>, kStatisticCount> statistics;  // As a dump recorded them.
  std::function<TensorPtr()> open;                                // Empty if the elements were not kept. Throws Error.
  std::string layout;  // How a device stored it, such as "NC1HWC0"; empty for any other tensor.
  Shape stored_shape;
};

// The tensors of one file, folder of files, or rank of a dump.
struct Contents {
  RunPlace place;
  std::string name = "tensors";  // A copy of them all, or of one without a key, goes by this name.
  std::vector<ListedTensor> tensors;
  std::vector<SkippedItem> skipped;
  std::vector<std::string> warnings;
  std::vector<std::string> failures;
  std::shared_ptr<const void> owner;  // Of what the tensors are opened from.
};

// One kind of source. Its functions are thread-safe, and throw Error for what they cannot read at all.
class Reader : public std::enable_shared_from_this<Reader> {
 public:
  explicit Reader(SourceTraits traits) : traits_(traits) {}
  virtual ~Reader() = default;

  const SourceTraits& traits() const { return traits_; }

  // Lists the runs of a file or a folder. Returns nothing if the path is of another kind.
  virtual std::optional<Source> Recognise(const Path& path) const = 0;
  virtual Run Read(const RunPlace& place, const ReadOptions& options, WorkerPool& pool, Progress* progress) const = 0;
  // Lists the files that the run may be read from, besides its own path.
  virtual std::vector<Path> ListFiles(const RunPlace& place) const { return {place.path}; }
  // Lists the tensors for show and convert. By default they are those of the run.
  virtual Contents ListContents(const RunPlace& place, WorkerPool& pool, Progress* progress) const;
  // Whether an entry of this name in a run's folder shows that the run is this reader's, even if its index is lost.
  virtual bool Owns(std::string_view /*name*/) const { return false; }

 protected:
  // A source at `path` with one run, which lies at `run`.
  Source OneRun(const Path& path, const Path& run) const { return {path, {{{}, run}}, shared_from_this(), traits_}; }
  // The run in a folder, whose index has one of `names`, or is a renamed JSON file that `is_index` knows, or was lost.
  std::optional<Source> FindIndexedRun(const Path& folder, std::initializer_list<std::string_view> names,
                                       bool (*is_index)(const Path&)) const;
  static Contents ContentsOf(const RunPlace& place, Run run);

 private:
  SourceTraits traits_;
};

// Recognises a path by its content. Throws Error if it is nothing that we read.
Source FindRuns(const Path& path);

// The folders "graph" and "pynative", where a MindSpore run that mixes the two modes keeps its steps.
std::vector<Path> FindModeFolders(const Path& root);

// Shows `visit` each run of the source in turn. Throws Error if the source has one run and that cannot be read.
void VisitContents(const Source& source, WorkerPool& pool, const std::function<void(const Contents&)>& visit);

}  // namespace opdiff
