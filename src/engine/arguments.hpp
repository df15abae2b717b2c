#pragma once

#include <nlohmann/json.hpp>

#include "ops/map.hpp"

namespace tilewise {

/// By `DType`. They are NumPy's.
inline constexpr std::array dtype_names = {"float32", "float64", "float16", "bfloat16", "int64",
                                           "int32",   "int16",   "int8",    "uint8",    "bool"};

/// Reads the arguments of a recorded call from JSON, as the types that its builder takes.
/// docs/reference/graphs.md has the format.
/// A `read` throws `InputError` if the JSON is anything else.
struct ArgumentReader {
  using Json = nlohmann::json;

  void read(const Json& json, Value& tensor) const;
  void read(const Json& json, Term& term) const;
  void read(const Json& json, Index& size) const;
  void read(const Json& json, int& number) const;
  void read(const Json& json, double& number) const;
  void read(const Json& json, bool& flag) const;
  void read(const Json& json, std::string& text) const;
  void read(const Json& json, DType& dtype) const;

  template <class T> void read(const Json& json, std::optional<T>& value) const {
    if (!json.is_null()) read(json, value.emplace());
  }
  template <class T> void read(const Json& json, std::vector<T>& items) const {
    if (!json.is_array()) reject_as("a list", json);
    for (const Json& item : json) read(item, items.emplace_back());
  }

  [[noreturn]] static void reject_as(std::string_view wanted, const Json& json);

  /// The results of the earlier calls.
  const Values& tensors;
  /// The symbolic sizes, by name.
  const std::map<std::string, Index>& sizes;
};

/// The index of `name` among `names`. Throws if it is not there.
int index_among(std::span<const char* const> names, const std::string& name);

}  // namespace tilewise
