// Compares a converted checkpoint with its original, which need share no name, layout or number format.
//
// settings.h sets the two configurations side by side. search.h finds what each weight was made from, families.h holds
// every layer to what most layers do, intent.h to what the names mean, and layout.h shows the golden in the target's
// layout. rounding.h says how far a quantized weight may be off, rescaled.h knows scales that were moved between
// weights, and mistakes.h says what went wrong.

#pragma once

#include <map>
#include <unordered_map>

#include "diagnose/diagnosis.h"
#include "tensor/quantized.h"

namespace opdiff::weights {

// Whether both runs are loose tensors, and at least one is known to be a checkpoint.
bool AreCheckpoints(const Run& target, const Run& golden);

class Conversion final : public Inspector {
 public:
  // It may pair the weights that `runs.pairing` has left alone, and then replaces that and the golden.
  Conversion(MeasuredRuns& runs, bool pairs_by_content, WorkerPool& pool);

  // Looks at the weights once they are measured. It may take back a measurement that cannot be judged.
  void Examine(MeasuredRuns& runs, bool allows_quantization, WorkerPool& pool);

  // How the golden's weights are laid out in this pair of the Pairing. It is empty if they are as they were.
  std::string Words(size_t pair) const;

  void AddTo(Evidence& evidence) const override;
  std::vector<Insight> Describe(std::span<const Fault> faults, std::span<const Description> descriptions,
                                WorkerPool& pool) const override;

 private:
  struct Compared {
    std::string_view golden_name;
    const Value* target = nullptr;
    const Value* golden = nullptr;
    QuantizedPtr quantized;
  };

  void WithdrawRescaled(MeasuredRuns& runs, WorkerPool& pool);
  std::optional<Description> MistakeIn(const Compared& own) const;

  decltype(Run::open) open_target_;
  decltype(Run::open) open_golden_;
  // These are by the index in the Pairing.
  std::unordered_map<size_t, std::string> views_;
  std::unordered_map<size_t, double> limits_;
  std::map<size_t, Compared> compared_;
};

}  // namespace opdiff::weights
