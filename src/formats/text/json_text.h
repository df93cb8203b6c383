#pragma once

#include <concepts>
#include <initializer_list>
#include <optional>
#include <string>
#include <string_view>
#include <utility>

namespace opdiff {

// A JSON value as compact text. It is strict, so numbers that are not finite are strings.
class Json {
 public:
  // NOLINTBEGIN(google-explicit-constructor): members are written as {"key", value}.
  Json() : text_("null") {}
  Json(std::string_view text);
  Json(const std::string& text) : Json(std::string_view(text)) {}
  Json(const char* text) : Json(std::string_view(text)) {}
  Json(double number);
  Json(bool flag) : text_(flag ? "true" : "false") {}
  template <std::integral Integer>
  Json(Integer number) : text_(std::to_string(number)) {}
  template <typename Value>
  Json(const std::optional<Value>& value) : Json(value ? Json(*value) : Json()) {}
  // NOLINTEND(google-explicit-constructor)

  // The text must be one JSON value, in which numbers may also be NaN or Infinity.
  static Json Raw(std::string text);
  static Json Object(std::initializer_list<std::pair<std::string_view, Json>> members);
  static Json List(std::initializer_list<Json> items = {});
  // A list of `make(item)` for each of `items`.
  template <typename Items, typename Make>
  static Json Each(const Items& items, Make make) {
    Json list = List();
    for (const auto& item : items) list.Append(make(item));
    return list;
  }
  template <typename Items>
  static Json Each(const Items& items) {
    return Each(items, [](const auto& item) { return Json(item); });
  }

  // To a list.
  void Append(const Json& item);
  // To an object.
  void Add(std::string_view key, const Json& value);

  const std::string& text() const { return text_; }
  // Lays the value out as Python's json.dumps does with this indent. With 0 it stays on one line.
  std::string Spaced(unsigned indent) const;

 private:
  std::string text_;
};

}  // namespace opdiff
