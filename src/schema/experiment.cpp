#include "schema/experiment.hpp"

#include <limits>
#include <regex>

#include <google/protobuf/io/tokenizer.h>
#include <google/protobuf/text_format.h>

#include "base/file.hpp"
#include "base/text.hpp"

namespace tilewise {
namespace {

namespace pb = google::protobuf;
using LineTree = pb::TextFormat::ParseInfoTree;
using Places = std::unordered_map<const ProtoMessage*, std::string>;

constexpr std::size_t max_file_bytes = std::numeric_limits<int>::max();

bool is_binary(const std::string& path) { return path.find("protobin") != std::string::npos; }

/// For a parser error about an unknown field, suggests the closest known field.
std::string remedy_for(const std::string& complaint) {
  static const std::regex unknown_field(
      R"re(type "([\w.]{1,200})" has no field named "(\w{1,200})")re");
  std::smatch match;
  if (!std::regex_search(complaint, match, unknown_field)) return " Correct the file there.";
  const auto* type = pb::DescriptorPool::generated_pool()->FindMessageTypeByName(match.str(1));
  Names fields;
  for (int i = 0; type != nullptr && i < type->field_count(); ++i) {
    fields.emplace_back(type->field(i)->name());
  }
  return or_default(suggestion(match.str(2), fields), " Remove it, or check the braces before it.");
}

struct FirstError final : pb::io::ErrorCollector {
  void RecordError(int line, pb::io::ColumnNumber column, absl::string_view message) override {
    if (text.empty()) text = fmt::format("{}:{}: {}", line + 1, column + 1, message.substr(0, 400));
  }
  std::string text;
};

int line_of(const LineTree& lines, const pb::FieldDescriptor* field, int index) {
// GetLocation's replacement exists only in the newest protobuf, and sites have older versions.
#pragma GCC diagnostic push
#pragma GCC diagnostic ignored "-Wdeprecated-declarations"
  return lines.GetLocation(field, index).line;
#pragma GCC diagnostic pop
}

/// Records the source locations of the messages of `part`, which has just been merged into
/// `merged`. `lines` is null for a binary file.
void record_places(const ProtoMessage& part, const ProtoMessage& merged, const LineTree* lines,
                   const std::string& path, Places& places) {
  const pb::Reflection& reflection = *part.GetReflection();
  if (const auto& unknown = reflection.GetUnknownFields(part); !unknown.empty()) {
    reject("{}: {} has no field number {}. Write the file again with the schema in proto/.", path,
           part.GetDescriptor()->name(), unknown.field(0).number());
  }
  std::vector<const pb::FieldDescriptor*> fields;
  reflection.ListFields(part, &fields);
  for (const pb::FieldDescriptor* field : fields) {
    if (field->message_type() == nullptr || field->is_map()) continue;
    const auto visit = [&](const ProtoMessage& from, const ProtoMessage& to, int index) {
      const int line = lines == nullptr ? -1 : line_of(*lines, field, index);
      places[&to] = line < 0 ? path : fmt::format("{}:{}", path, line + 1);
      record_places(from, to, lines == nullptr ? nullptr : lines->GetTreeForNested(field, index),
                    path, places);
    };
    if (!field->is_repeated()) {
      visit(reflection.GetMessage(part, field), reflection.GetMessage(merged, field), -1);
      continue;
    }
    const int added = reflection.FieldSize(part, field);
    const int earlier = reflection.FieldSize(merged, field) - added;
    for (int i = 0; i < added; ++i) {
      visit(reflection.GetRepeatedMessage(part, field, i),
            reflection.GetRepeatedMessage(merged, field, earlier + i), i);
    }
  }
}

}  // namespace

void Experiment::merge_file(const std::string& path) {
  const Bytes file = map_file(path);
  if (file.data.size() > max_file_bytes) {
    reject("{}: an experiment file may have at most 2 GiB. Move large weights to .npy files.",
           path);
  }
  if (!is_binary(path)) {
    merge_text(file.text(), path);
    return;
  }
  proto::LbannPB part;
  if (!part.ParseFromString(file.text())) {
    reject(
        "{}: this is not a whole binary experiment. A path that contains 'protobin' is read as "
        "binary, so rename the file if it is text.",
        path);
  }
  root.MergeFrom(part);
  paths_.push_back(path);
  record_places(part, root, nullptr, path, places_);
}

void Experiment::merge_text(std::string_view text, const std::string& path) {
  if (text.starts_with("\xEF\xBB\xBF")) text.remove_prefix(3);
  if (text.find('\0') != std::string_view::npos) {
    reject(
        "{}: this is not UTF-8 text. Save it as UTF-8 or, if it is a binary experiment, end its "
        "name with .protobin.",
        path);
  }
  // Treat a lone carriage return as a line end, or a comment would extend to the end of the file.
  std::string lines_text(text);
  for (std::size_t i = 0; i < text.size(); ++i) {
    if (text[i] == '\r' && !text.substr(i).starts_with("\r\n")) lines_text[i] = '\n';
  }
  FirstError error;
  LineTree lines;
  pb::TextFormat::Parser parser;
  parser.RecordErrorsTo(&error);
  parser.WriteLocationsTo(&lines);
  parser.SetRecursionLimit(100);
  proto::LbannPB part;
  if (!parser.ParseFromString(lines_text, &part)) {
    reject("{}:{}{}", path, error.text, remedy_for(error.text));
  }
  root.MergeFrom(part);
  paths_.push_back(path);
  record_places(part, root, &lines, path, places_);
}

std::string Experiment::where(const ProtoMessage& message) const {
  const auto place = places_.find(&message);
  return place != places_.end() ? place->second : fmt::to_string(fmt::join(paths_, ", "));
}

void for_each_callback(const Experiment& experiment,
                       const std::function<void(const proto::Callback&)>& visit) {
  for (const auto* list :
       {&experiment.root.model().callback(), &experiment.root.trainer().callback()}) {
    for (const proto::Callback& spec : *list) {
      in_context(fmt::format("{}: callback '{}'", experiment.where(spec), choice_of(spec).name),
                 [&] { visit(spec); });
    }
  }
}

void require_room_for_values(Index bytes, const std::string& path) {
  // As text, a float takes up to 17 characters and a double up to 26.
  if (std::cmp_greater(is_binary(path) ? bytes : bytes / 4 * 17, max_file_bytes)) {
    reject("{}: {} of weights would pass the format's limit of 2 GiB.{}", path, format_bytes(bytes),
           is_binary(path) ? "" : " A .protobin file holds four times as many.");
  }
}

std::string as_text(const proto::LbannPB& experiment) {
  pb::TextFormat::Printer printer;
  printer.SetExpandAny(true);
  printer.SetUseShortRepeatedPrimitives(true);
  std::string text;
  ensure(printer.PrintToString(experiment, &text), "an experiment cannot be printed");
  return text;
}

std::string as_file(const proto::LbannPB& experiment, const std::string& path) {
  std::string contents = is_binary(path) ? experiment.SerializeAsString() : as_text(experiment);
  if (contents.empty() || contents.size() > max_file_bytes) {
    reject("{}: the experiment passes the format's limit of 2 GiB.", path);
  }
  return contents;
}

}  // namespace tilewise
