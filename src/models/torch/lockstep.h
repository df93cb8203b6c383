#pragma once

#include <functional>
#include <map>
#include <memory>

#include "base/output_file.h"
#include "base/temporaries.h"
#include "diagnose/diagnosis.h"
#include "diagnose/settings.h"
#include "models/quality.h"
#include "models/torch/partners.h"

// Holds a target's run to a golden that is a PyTorch model. The Python package runs the model and moves the tensors.
// This class tells it which passes to make, pairs what the model calls with the target's records, and measures.
//
// At each boundary of a module, the golden's tensor is measured against the target's and then replaced by it. Take
// y = x + mlp(x), in a block. The golden's mlp gets the target's x, so its result differs from the target's only by
// what the target's mlp did. The sum then gets the target's own mlp(x), so y differs only by what the block's own code
// did. The code between the boundaries of a module and of its children is that module's region.
namespace opdiff {

enum class PassKind : uint8_t {
  kFree,     // Nothing is replaced. It gives the errors of the model's results.
  kModules,  // Tensors are replaced at the boundaries of modules.
  kCalls,    // At each call too, in the regions that are in doubt and have the same calls on both sides.
  kCosts,    // As kModules, but with the golden's own weights. It gives what each layer's loss does to the results.
};

struct Pass {
  PassKind kind = PassKind::kFree;
  // In probe 1 the golden rounds each result to the target's type. Later ones also allow for other code: they disturb
  // its inputs, each time in another way, and take fused attention apart.
  int probe = 0;
  bool backward = false;
  int draws = 1;  // Of a kCosts pass: how many backward passes it averages.
};

// How a tensor of the golden stands to the target's.
enum class Match : uint8_t {
  kIdentical,
  kClose,  // Within rounding, or not measured in this pass.
  kFar,
  kOtherForm,  // The target's cannot take its place.
};

// The golden's tensor. Its elements may be out of reach, unless Lockstep::Wants has asked for them.
struct Offer {
  DType dtype = DType::kFloat32;
  Shape shape;
  TensorPtr tensor;
  bool lasting = false;  // They stay readable until the runs are judged.
};

// What stays the same for all runs of one comparison.
struct LockstepJob {
  const Settings& settings;
  std::function<Pairing(const Run& target, const Run& golden)> pair;
  std::vector<std::string> unrecorded;  // See Course.
  std::optional<double> error_budget;
  bool trained = false;  // An earlier step of this rank had a backward pass.
};

class Lockstep final : public Inspector {
 public:
  // Throws Error if the run does not hold what the golden needs.
  Lockstep(MeasuredRuns& runs, LockstepJob job, ModelQuality& quality, WorkerPool& pool);

  const Run& target() const { return runs_.target; }
  const RunId& id() const { return runs_.id; }
  const Course& course() const { return course_; }
  std::optional<DType> precision() const { return precision_; }
  // Whether the target keeps wide weights and narrows them for each product, as autocast does.
  bool mixed() const { return mixed_; }

  // For a golden whose modules have other names: pairs them, given a recording of its modules.
  std::map<std::string, std::string> TargetPaths(const Run& golden) const;

  // Nothing once all is known.
  std::optional<Pass> NextPass();
  // The pass has failed, so those to come are dropped.
  void Abort(const std::string& reason);

  // These follow the golden through its modules and calls, as Partners describes. A call that the pass in hand does not
  // need has no record.
  void Begin(size_t entry) { partners_.Begin(entry, IsFirstPass(), pass_->kind == PassKind::kFree); }
  uint32_t Enter(std::string_view path, std::string_view target_path, std::string_view type) {
    return partners_.Enter(path, target_path, type);
  }
  uint32_t Call(std::string_view type) { return FollowsCalls() ? partners_.Call(type) : kNoIndex; }
  // Whether the calls of the innermost module are of any interest.
  bool FollowsCalls() const;
  void Leave();
  // Undoes the pairing of the innermost module, which a tipped choice has given other rows.
  void Abandon() { Forget(partners_.Abandon()); }
  // The golden has met a close call in this pass, which a probe or the target may let go the other way.
  void NoteTipped() { tipped_ = true; }
  // Whether an optimizer may have changed the weights before the call in hand.
  bool IsTrained() const { return job_.trained || course_.FollowsGradients(partners_.entry().begin); }
  bool InDoubt(uint32_t module) const {
    return doubted_[module] || (partners_.entry().op != kNoIndex && doubted_[partners_.entry().op]);
  }

  // These take the ids of the target's values.
  bool Wants(uint32_t id) const;
  Match Meet(uint32_t id, const Offer& offer);
  // The golden's tensor is the one that `earlier` has, or the one that was offered for that weight.
  Match MeetAgain(uint32_t id, uint32_t earlier, const Offer& offer);
  // In the golden, the code of this module has written the result of the model that is about to be met.
  void NoteMaker(uint32_t id, uint32_t module) { makers_[id] = module; }
  void MeetScalar(uint32_t id, const Scalar& scalar);
  // The golden has a tensor for which the target has no value: a result of the model, or a weight's gradient.
  void MeetLone(uint32_t module, bool is_gradient, std::string_view slot, const Offer& offer);
  // The record of the gradients of a module's weights in the pass in hand, or kNoIndex.
  uint32_t WeightGradientsOf(uint32_t module) const { return course_.WeightGradientsOf(module, partners_.entry()); }
  // The gradients of this module's weights depend on one that the target has not recorded.
  void NoteUnknownGradient(uint32_t module) { without_gradient_ = module; }
  // Whether the tokens of a call are among the best that any beam had, and among the best of the beam whose cache each
  // goes on from.
  void NoteBeams(bool are_best, bool fit_caches) {
    samples_ = samples_ || !are_best;
    strays_ = strays_ || !fit_caches;
  }
  // In a kCosts pass: the layer whose output this is loses `own_error`, which moves the results by `output_error`.
  void AddCost(uint32_t id, double own_error, double output_error) { costs_.push_back({id, own_error, output_error}); }

  // Likewise for code between the layers, which stays as it is whichever of them are kept wide.
  void AddOtherCost(double output_error) { other_cost_ = std::hypot(other_cost_, output_error); }

  // Fills in the golden, the pairing and the measurements of the runs.
  void Finish();
  void AddTo(Evidence& evidence) const override;
  std::vector<Insight> Describe(std::span<const Fault> faults, std::span<const Description>,
                                WorkerPool&) const override {
    return std::vector<Insight>(faults.size());
  }

 private:
  // One measurement of a value, with the golden's tensor if that may be needed again.
  struct Attempt {
    Outcome outcome;
    Trial trial;
    std::function<TensorPtr()> open;
    std::optional<Deviation> own_noise;  // What probe 1 has shown.
    std::vector<bool> tipped_rows;       // Those that a close call moves. They are left out of the trial.
    bool has_lost_row = false;           // No choice explains one of those.
  };
  // What the golden had for one of the target's values.
  struct Met {
    const Signature* signature = nullptr;
    Scalar scalar;
    Match match = Match::kOtherForm;
    uint32_t region = kNoIndex;
    std::optional<Attempt> of_region;  // From a kModules pass.
    std::optional<Attempt> of_calls;   // From a kCalls pass.

    std::optional<Attempt>& In(PassKind kind) { return kind == PassKind::kCalls ? of_calls : of_region; }
    const Attempt* Deciding() const { return of_calls ? &*of_calls : of_region ? &*of_region : nullptr; }
  };
  struct Lone {
    bool lacks_record;
    std::string_view slot;
    const Signature* signature;
  };
  struct Cost {
    uint32_t id;
    double own_error;
    double output_error;
  };
  struct FreeOutput {
    uint32_t id;
    double error;
    double typical_row_error;
  };

  bool IsFirstPass() const { return pass_->kind == PassKind::kModules && pass_->probe == 0; }
  void Forget(uint32_t op);
  void DropCalls(uint32_t module);

  double RoundoffOf(const Value& value) const;
  double SummingFactor(const Value& value) const;
  double QuantizingNoise(uint32_t region) const;
  bool IsFakeQuantized() const;
  bool IsCoded(const Value& value) const;
  bool SeesMask(const Value& value) const;
  bool IsGiven(const Value& value) const;
  Metrics MeasureAgainst(const Value& value, const TensorPtr& golden);
  Attempt Try(const Value& value, const Offer& offer);
  std::function<TensorPtr()> Keep(const Tensor& tensor);
  void AddProbe(const Value& value, const TensorPtr& moved, Attempt& attempt);
  void MeetResult(const Value& value, const Offer& offer);
  const Trial* TrialToProbe(const Met& met, PassKind kind) const;
  std::optional<Pass> PassAfter(const Pass& last);
  std::optional<Pass> Probe(PassKind kind, int probes_so_far);
  void MakeGolden();
  std::vector<bool> RoundsAsGolden() const;
  void NoteGaps();
  void RankCosts();

  MeasuredRuns& runs_;
  LockstepJob job_;
  ModelQuality& quality_;
  WorkerPool& pool_;
  Course course_;
  Partners partners_;
  std::optional<DType> precision_;
  bool mixed_ = false;
  std::vector<double> roundoffs_;  // By operator, of the narrowest type in its region.

  std::map<uint32_t, std::map<uint32_t, double>> quantizers_;  // By module, the noise of each fake quantizer in it.

  std::optional<Pass> pass_;
  bool aborted_ = false;
  bool tipped_ = false;
  std::vector<bool> doubted_;  // By operator.

  std::vector<std::optional<Met>> met_;  // By value.
  std::multimap<uint32_t, Lone> lone_;   // By the record that lacks it, or else by the module.
  std::map<uint32_t, uint32_t> makers_;
  bool gave_weights_ = false;
  bool samples_ = false;  // Some token is none of the best, so this is no beam search.
  bool strays_ = false;
  uint32_t without_gradient_ = kNoIndex;
  std::vector<FreeOutput> outputs_;
  std::vector<Cost> costs_;
  double other_cost_ = 0;

  ScratchFolder scratch_;
  size_t kept_count_ = 0;
};

// Runs the golden model through all passes that the object asks for.
using GoldenModel = std::function<void(Lockstep&)>;

}  // namespace opdiff
