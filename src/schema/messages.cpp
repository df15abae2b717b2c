#include "schema/messages.hpp"

#include <google/protobuf/descriptor.h>
#include <google/protobuf/text_format.h>
#include <google/protobuf/util/message_differencer.h>

namespace tilewise {

namespace pb = google::protobuf;

namespace {

/// Treats zero and unset as equal, since a stored experiment may omit a double or flag set to 0.
class ZeroOrUnset final : public pb::util::MessageDifferencer::IgnoreCriteria {
 public:
  bool IsIgnored(
      const ProtoMessage& one, const ProtoMessage& other, const pb::FieldDescriptor* field,
      const std::vector<pb::util::MessageDifferencer::SpecificField>& /*parents*/) override {
    const auto is_zero = [&](const ProtoMessage& message) {
      const pb::Reflection& reflection = *message.GetReflection();
      return (field->type() == pb::FieldDescriptor::TYPE_DOUBLE &&
              reflection.GetDouble(message, field) == 0) ||
             (field->type() == pb::FieldDescriptor::TYPE_BOOL &&
              !reflection.GetBool(message, field));
    };
    return !field->is_repeated() && is_zero(one) && is_zero(other);
  }
};

}  // namespace

Choice choice_of(const ProtoMessage& message) {
  const pb::Reflection& reflection = *message.GetReflection();
  const pb::FieldDescriptor* field =
      reflection.GetOneofFieldDescriptor(message, message.GetDescriptor()->oneof_decl(0));
  if (field == nullptr) return {};
  return {std::string(field->name()), &reflection.GetMessage(message, field)};
}

std::unique_ptr<ProtoMessage> unpack(const pb::Any& any) {
  const std::string_view url = any.type_url();
  const std::string name(url.substr(url.rfind('/') + 1));
  const pb::Descriptor* type = pb::DescriptorPool::generated_pool()->FindMessageTypeByName(name);
  if (type == nullptr) {
    reject(
        "'parameters' has the unknown type '{}'. Write it as, for example, "
        "parameters {{ [type.googleapis.com/lbann_data.TanhOperator] {{}} }}.",
        name);
  }
  std::unique_ptr<ProtoMessage> message(
      pb::MessageFactory::generated_factory()->GetPrototype(type)->New());
  if (!any.UnpackTo(message.get()) ||
      !message->GetReflection()->GetUnknownFields(*message).empty()) {
    reject("the value of 'parameters' is not a valid '{}'. Write the experiment again.", name);
  }
  return message;
}

Names set_fields(const ProtoMessage& message) {
  std::vector<const pb::FieldDescriptor*> fields;
  message.GetReflection()->ListFields(message, &fields);
  Names names;
  for (const pb::FieldDescriptor* field : fields) names.emplace_back(field->name());
  return names;
}

std::string one_line(const ProtoMessage& message) {
  pb::TextFormat::Printer printer;
  printer.SetSingleLineMode(true);
  printer.SetUseShortRepeatedPrimitives(true);
  printer.SetExpandAny(true);
  std::string text;
  ensure(printer.PrintToString(message, &text), "a message cannot be printed");
  return text.substr(0, text.find_last_not_of(' ') + 1);
}

std::string first_difference(const ProtoMessage& before, const ProtoMessage& now) {
  std::string report;
  {
    pb::util::MessageDifferencer differencer;
    differencer.set_message_field_comparison(pb::util::MessageDifferencer::EQUAL);
    differencer.AddIgnoreCriteria(std::make_unique<ZeroOrUnset>());
    differencer.ReportDifferencesToString(&report);
    if (differencer.Compare(before, now)) return "";
  }
  return report.substr(0, std::min<std::size_t>(report.find('\n'), 300));
}

void refuse(std::string_view feature, std::string_view remedy) {
  reject("{} is not supported yet. {}", feature, remedy);
}

void refuse_fields(const ProtoMessage& message, const Names& fields) {
  for (const std::string& name : set_fields(message)) {
    if (std::ranges::count(fields, name) > 0) refuse(fmt::format("'{}'", name));
  }
}

void note_idle_fields(const ProtoMessage& message, const Names& fields, Notices& notices) {
  for (const std::string& name : set_fields(message)) {
    if (std::ranges::count(fields, name) > 0) {
      notices.add("{}.{} has no effect", message.GetDescriptor()->name(), name);
    }
  }
}

NumberType parse_type(proto::DataType type, NumberType unset) {
  switch (type) {
    case proto::DEFAULT_DATATYPE: return unset;
    case proto::FP16: return {DType::f16};
    case proto::BF16: return {DType::bf16};
    case proto::FLOAT: return {DType::f32};
    case proto::DOUBLE: return {DType::f64};
    case proto::COMPLEX_FLOAT: return {DType::f32, true};
    case proto::COMPLEX_DOUBLE: return {DType::f64, true};
    default: reject("there is no data type {}. Use a name such as FLOAT.", static_cast<int>(type));
  }
}

std::string name_of(NumberType type) {
  return fmt::format("{}{}", type.is_complex ? "complex " : "", name_of(type.stored));
}

DType parse_dtype(proto::DataType type, DType unset) {
  return parse_type(type, {unset}).arithmetic();
}

proto::DataType to_proto(DType dtype) { return dtype == DType::f32 ? proto::FLOAT : proto::DOUBLE; }

}  // namespace tilewise
