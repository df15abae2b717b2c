#pragma once

#include <memory>
#include <ranges>
#include <string>
#include <vector>

#include <google/protobuf/any.pb.h>
#include <google/protobuf/message.h>

#include "base/context.hpp"
#include "base/dtype.hpp"
#include "proto/types.pb.h"

namespace tilewise {

namespace proto = lbann_data;
using ProtoMessage = google::protobuf::Message;

/// The member of a message's `oneof` that is set, such as a layer's `convolution`.
struct Choice {
  std::string name;
  const ProtoMessage* settings = nullptr;

  explicit operator bool() const { return settings != nullptr; }
};

Choice choice_of(const ProtoMessage& message);

/// The message inside an `Any`.
std::unique_ptr<ProtoMessage> unpack(const google::protobuf::Any& any);

/// Null unless the message is of that kind.
template <class Kind, class Message> auto* settings_as(Message* message) {
  using Result = std::conditional_t<std::is_const_v<Message>, const Kind, Kind>;
  return message != nullptr && message->GetDescriptor() == Kind::descriptor()
             ? static_cast<Result*>(message)
             : nullptr;
}

/// The names of the fields that hold something other than their default.
Names set_fields(const ProtoMessage& message);

/// The set fields on one line, as in "stride: 2 has_bias { value: true }".
std::string one_line(const ProtoMessage& message);

/// Throws for a feature of the format that Tilewise does not implement.
[[noreturn]] void refuse(std::string_view feature, std::string_view remedy = "Remove it.");

/// Calls `refuse` for the first of `fields` that is set.
void refuse_fields(const ProtoMessage& message, const Names& fields);

/// Adds a notice for each of `fields` that is set. These fields have no effect on results.
void note_idle_fields(const ProtoMessage& message, const Names& fields, Notices& notices);

/// The compute type, which for FP16 and BF16 is float.
DType parse_dtype(proto::DataType type, DType unset = DType::f32);
proto::DataType to_proto(DType dtype);

/// A `datatype`: the storage type, and whether it is complex.
struct NumberType {
  DType stored = DType::f32;
  bool is_complex = false;

  DType arithmetic() const { return widened(stored); }
  bool operator==(const NumberType&) const = default;
};

NumberType parse_type(proto::DataType type, NumberType unset = {});
std::string name_of(NumberType type);

/// Returns `fallback` if `value` is zero or empty, which is how the format marks a default.
template <class T> T or_default(const T& value, const std::type_identity_t<T>& fallback) {
  return value == T{} ? fallback : value;
}

/// The accepted spellings of a setting, each with its value.
template <class T> using Spellings = std::vector<std::pair<std::string, T>>;

template <class T>
T parse_choice(const std::string& word, std::string_view field, const Spellings<T>& choices) {
  const auto found = std::ranges::find(choices, word, &std::pair<std::string, T>::first);
  if (found != choices.end()) return found->second;
  reject("'{}' is not a {}. Use \"{}\" or \"{}\".", word, field,
         fmt::join(choices | std::views::take(choices.size() - 1) | std::views::keys, "\", \""),
         choices.back().first);
}

/// The first field in which two messages differ, as in "modified: optimizer.sgd.learn_rate: 0.1 ->
/// 0.2". It is empty if they are equal.
std::string first_difference(const ProtoMessage& before, const ProtoMessage& now);

}  // namespace tilewise
