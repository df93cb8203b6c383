#include "compat/msaccucmp/element_table.h"

#include <algorithm>
#include <cmath>
#include <set>

#include "base/format.h"
#include "base/output_file.h"
#include "base/text.h"
#include "tensor/decode.h"

namespace opdiff::msaccucmp {
namespace {

constexpr size_t kBlockElements = 1 << 16;

struct Element {
  uint64_t index = 0;
  double target = 0;
  double golden = 0;
  double absolute = 0;
  double relative = 0;
};

double Ranked(double error) { return std::isfinite(error) ? error : 0; }

// Long double holds every integer exactly. Of a complex number, only the real part counts.
std::vector<long double> ReadReals(const Tensor& tensor, uint64_t first, size_t count) {
  std::vector<long double> numbers = ReadNumbers<long double>(tensor, first, count);
  for (size_t i = 0; IsComplex(tensor.dtype()) && i < count; ++i) numbers[i] = numbers[2 * i];
  return numbers;
}

class ElementFile {
 public:
  ElementFile(Path path, const ElementPair& pair, bool is_ranking)
      : file_(std::move(path)),
        strides_(RowMajorStrides(pair.target->shape())),
        is_bool_(pair.target->dtype() == DType::kBool && pair.golden->dtype() == DType::kBool),
        is_ranking_(is_ranking),
        pending_(Format("Index,{},NPUDump,GroundTruth,AbsoluteError,RelativeError\n", pair.axes)) {}

  void Add(const Element& element) {
    AppendInteger(pending_, static_cast<int64_t>(element.index));
    auto rest = static_cast<int64_t>(element.index);
    for (size_t axis = 0; axis < std::max<size_t>(strides_.size(), strides_.empty() ? 1 : 4); ++axis) {
      const int64_t stride = axis < strides_.size() ? strides_[axis] : 1;
      AppendInteger(pending_.append(axis == 0 ? "," : " "), rest / stride);
      rest %= stride;
    }
    if (is_bool_) {
      pending_ +=
          Format(",{},{},-,-\n", element.target != 0 ? "True" : "False", element.golden != 0 ? "True" : "False");
    } else {
      for (const double number : {element.target, element.golden, element.absolute}) {
        pending_ += std::isnan(number) ? ",nan\t" : Format(",{:.6f}\t", number);
      }
      pending_ += std::isfinite(element.relative) ? Format(",{:.6f}\t\n", element.relative)
                  : is_ranking_                   ? ",-\t\n"
                                                  : ",-\n";
    }
    if (pending_.size() < 1 << 20) return;
    file_.Write(pending_);
    pending_.clear();
  }

  void Commit() {
    file_.Write(pending_);
    file_.Commit();
  }

 private:
  OutputFile file_;
  std::vector<int64_t> strides_;
  bool is_bool_;
  bool is_ranking_;
  std::string pending_;
};

// The elements with the largest of one kind of error.
class Ranking {
 public:
  Ranking(double Element::*error, uint64_t size) : error_(error), size_(size), worst_(Worse{error}) {}

  void Add(const Element& element) {
    const double error = Ranked(element.*error_);
    min_ = element.index == 0 ? error : std::min(min_, error);
    if (worst_.size() == size_ && error <= Ranked((*worst_.rbegin()).*error_)) return;
    worst_.insert(element);
    if (worst_.size() > size_) worst_.erase(std::prev(worst_.end()));
  }

  double min() const { return min_; }
  double max() const { return worst_.empty() ? 0 : Ranked((*worst_.begin()).*error_); }

  void Write(Path path, const ElementPair& pair) const {
    ElementFile file(std::move(path), pair, true);
    for (const Element& element : worst_) file.Add(element);
    file.Commit();
  }

 private:
  struct Worse {
    double Element::*error;
    bool operator()(const Element& a, const Element& b) const {
      return std::pair(Ranked(a.*error), a.index) > std::pair(Ranked(b.*error), b.index);
    }
  };

  double Element::*error_;
  uint64_t size_;
  std::set<Element, Worse> worst_;
  double min_ = 0;
};

}  // namespace

ErrorRanges WriteElementTables(const ElementPair& pair, const SingleOp& choice,
                               const std::function<Path(std::string_view)>& path_of) {
  const Path absolute_path = path_of("_absolute_error_topn.csv");
  const Path relative_path = path_of("_relative_error_topn.csv");
  Ranking absolute(&Element::absolute, choice.top);
  Ranking relative(&Element::relative, choice.top);
  std::optional<ElementFile> file;
  uint64_t nonfinite = 0;
  for (uint64_t first = 0; first < pair.target->elements(); first += kBlockElements) {
    const size_t count = std::min<uint64_t>(kBlockElements, pair.target->elements() - first);
    const std::vector<long double> targets = ReadReals(*pair.target, first, count);
    const std::vector<long double> goldens = ReadReals(*pair.golden, first, count);
    for (size_t i = 0; i < count; ++i) {
      const auto error = static_cast<double>(std::abs(targets[i] - goldens[i]));
      const auto golden = static_cast<double>(goldens[i]);
      const Element element{first + i, static_cast<double>(targets[i]), golden, error, error / std::abs(golden)};
      nonfinite += std::isfinite(error) ? 0 : 1;
      absolute.Add(element);
      relative.Add(element);
      if (!choice.every_element) continue;
      if (element.index % choice.rows_per_file == 0) {
        if (file) file->Commit();
        file.emplace(path_of(Format("_{}.csv", element.index)), pair, false);
      }
      file->Add(element);
    }
  }
  if (file) file->Commit();
  absolute.Write(absolute_path, pair);
  relative.Write(relative_path, pair);
  return {absolute.min(), absolute.max(), relative.min(), relative.max(), nonfinite};
}

}  // namespace opdiff::msaccucmp
