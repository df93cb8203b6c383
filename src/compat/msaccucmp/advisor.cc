#include "compat/msaccucmp/advisor.h"

#include "base/output_file.h"
#include "compat/msaccucmp/metric_columns.h"

namespace opdiff::msaccucmp {
namespace {

struct Advice {
  std::string type = "NA";
  std::string index = "NA";
  std::string text = "NA";
};

}  // namespace

void Advisor::Note(std::string_view index, std::string_view op_type, std::string_view overflow,
                   std::string_view cosine) {
  if (overflow == "YES" && !first_overflow_) first_overflow_ = index;
  if (cosine == kNotComputed) return;
  any_cosine_ = true;
  last_is_low_ = IsLowCosine(cosine);
  if (last_is_low_ && !first_low_) first_low_ = index;
  if (last_is_low_ && op_type == "Data" && !first_low_input_) first_low_input_ = index;
}

void Advisor::Write(const Path& file, Outcome& outcome) const {
  Advice advice;
  if (first_overflow_) {
    advice = {"FP16 Overflow", *first_overflow_,
              "A float16 tensor overflows here. Scale it down or keep it in float32, then compare again."};
  } else if (first_low_input_) {
    advice = {"Input Inconsistent", *first_low_input_,
              "The two sides were fed different data. Give both the same input, then compare again."};
  } else if (first_low_) {
    advice = {"Global Consistency", *first_low_,
              last_is_low_
                  ? "The final result is off, from this operator on. If the model is quantized, look at that first."
                  : "Only inner tensors are off, from this operator on, perhaps through the compiler's "
                    "optimisations. The last tensor that was compared agrees."};
  } else if (any_cosine_) {
    advice = {"Global Consistency", "NA",
              "No cosine is under 0.99. If the model's answers are still wrong, look at the rows that were not "
              "compared, and at post-processing."};
  }
  OutputFile out(file);
  for (const std::string& line :
       {"Detection Type: " + advice.type, "Operator Index: " + advice.index, "Expert Advice: " + advice.text}) {
    out.Write(line + '\n');
    outcome.lines.push_back(line);
  }
  out.Commit();
  outcome.files.push_back(file);
}

}  // namespace opdiff::msaccucmp
