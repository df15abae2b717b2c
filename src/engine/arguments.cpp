#include "engine/arguments.hpp"

#include "ops/checks.hpp"

namespace tilewise {
namespace {

/// The value of the only key of an object, if that is `key`.
const nlohmann::json* tagged(const nlohmann::json& json, const char* key) {
  return json.is_object() && json.size() == 1 && json.contains(key) ? &json[key] : nullptr;
}

/// Like `tagged`, for a list of two.
const nlohmann::json* tagged_pair(const nlohmann::json& json, const char* key) {
  const nlohmann::json* pair = tagged(json, key);
  return pair != nullptr && pair->is_array() && pair->size() == 2 ? pair : nullptr;
}

bool fits_64_bits(const nlohmann::json& json) {
  return json.is_number_integer() &&
         (!json.is_number_unsigned() || json.get<std::uint64_t>() >> 63 == 0);
}

}  // namespace

void ArgumentReader::reject_as(std::string_view wanted, const Json& json) {
  if (tagged(json, "tensor") != nullptr) reject("it must be {}, not a tensor.", wanted);
  reject("it must be {}, not {:.60}.", wanted,
         json.dump(-1, ' ', true, Json::error_handler_t::replace));
}

void ArgumentReader::read(const Json& json, Value& tensor) const {
  const Json* number = tagged(json, "tensor");
  if (number == nullptr || !number->is_number_integer()) reject_as("a tensor", json);
  const auto index = number->get<std::size_t>();
  if (index >= tensors.size()) reject("no earlier call has made tensor {}.", number->dump());
  tensor = tensors[index];
}

void ArgumentReader::read(const Json& json, Term& term) const {
  if (tagged(json, "tensor") != nullptr) return read(json, term.value);
  if (fits_64_bits(json)) {
    term = Term::exact(json.get<Index>());
  } else {
    read(json, term.number);
  }
}

void ArgumentReader::read(const Json& json, Index& size) const {
  const auto as = [&]<class T>(const Json& part, T value) {
    read(part, value);
    return value;
  };
  if (const Json* name = tagged(json, "size")) {
    const auto found = sizes.find(as(*name, std::string()));
    if (found == sizes.end()) reject("the graph has no size {}.", name->dump());
    size = found->second;
    return;
  }
  if (const Json* pair = tagged_pair(json, "extent")) {
    const Shape& shape = as((*pair)[0], Value()).shape();
    const int axis = as((*pair)[1], 0);
    check_axis(shape, axis);
    size = shape[axis];
    return;
  }
  // Doubles hold sizes exactly, and their products cannot overflow.
  std::optional<double> number;
  if (json.is_number_integer()) number = json.get<double>();
  for (const auto& [key, formula] : {std::pair("add", "Add"),
                                     {"subtract", "Subtract"},
                                     {"multiply", "Multiply"},
                                     {"floor_divide", "FloorDivide"}}) {
    const Json* pair = tagged_pair(json, key);
    if (pair == nullptr) continue;
    const std::array operands = {static_cast<double>(as((*pair)[0], Index())),
                                 static_cast<double>(as((*pair)[1], Index()))};
    number = Formula::named(formula).evaluate(operands.data(), DType::f64);
  }
  if (!number) reject_as("a whole number", json);
  if (!(std::abs(*number) <= max_entries)) reject("the size {} passes the limit of 2^48.", *number);
  size = static_cast<Index>(*number);
}

void ArgumentReader::read(const Json& json, int& number) const {
  Index wide = 0;
  read(json, wide);
  if (!std::in_range<int>(wide)) reject_as("a number of 32 bits", json);
  number = static_cast<int>(wide);
}

void ArgumentReader::read(const Json& json, double& number) const {
  if (json.is_number()) {
    number = json.get<double>();
  } else if (json.is_boolean()) {
    number = json.get<bool>() ? 1 : 0;
  } else if (json == "inf" || json == "-inf" || json == "nan") {
    number = std::stod(json.get<std::string>());
  } else if (json.is_object() && !json.contains("tensor")) {
    Index size = 0;
    read(json, size);
    number = static_cast<double>(size);
  } else {
    reject_as("a number", json);
  }
}

void ArgumentReader::read(const Json& json, bool& flag) const {
  if (!json.is_boolean()) reject_as("true or false", json);
  flag = json.get<bool>();
}

void ArgumentReader::read(const Json& json, std::string& text) const {
  if (!json.is_string()) reject_as("a string", json);
  text = json.get<std::string>();
}

void ArgumentReader::read(const Json& json, DType& dtype) const {
  std::string name;
  read(json, name);
  dtype = static_cast<DType>(index_among(dtype_names, name));
}

int index_among(std::span<const char* const> names, const std::string& name) {
  const auto found = std::ranges::find(names, name);
  if (found == names.end()) reject("'{}' is not one of {}.", name, fmt::join(names, ", "));
  return static_cast<int>(found - names.begin());
}

}  // namespace tilewise
