#include "io/formats/csv.hpp"
#include <cmath>
#include <filesystem>
#include "data/readers/reader.hpp"

namespace tilewise {

namespace {

CsvSettings settings_of(const proto::Reader& reader) {
  if (reader.skip_rows() < 0 || reader.skip_cols() < 0)
    reject("skip_rows or skip_cols is negative. Use 0 or more.");
  const std::string separator = reader.separator() == "\\t" ? "\t" : reader.separator();
  if (separator.find_first_of("\"\r\n") == 0 ||
      separator.find_first_not_of(' ', 1) != std::string::npos)
    reject("separator is {:?}. Use one letter, such as \",\".", separator);
  const char mark =
      reader.decimal_mark().empty()
          ? '\0'
          : parse_choice<char>(reader.decimal_mark(), "decimal_mark", {{".", '.'}, {",", ','}});
  return {separator[0], mark, reader.skip_rows(), reader.skip_cols(),
          reader.has_has_header() ? std::optional(reader.has_header()) : std::nullopt};
}

/// The columns of the label and the response, or -1 for none.
std::pair<Index, Index> target_columns(const proto::Reader& reader, Index columns) {
  const auto find = [&](bool is_off, Index column, std::string_view field) -> Index {
    if (is_off) return -1;
    const Index place = column < 0 ? columns + column : column;
    if (place < reader.skip_cols() || place >= columns)
      reject(
          "{} is {}, but the columns in use are {} to {}. Choose one of them, or -1 for the last.",
          field, column, reader.skip_cols(), columns - 1);
    return place;
  };
  return {find(reader.disable_labels(), reader.label_col(), "label_col"),
          find(reader.disable_responses(), reader.response_col(), "response_col")};
}

}  // namespace

Dataset readers::csv(const proto::Reader& reader, const ReaderContext& context) {
  const std::string path = std::filesystem::path(reader.data_filedir()) /
                           required(reader.data_filename(), "data_filename");
  const std::string name = name_in_file("", path);
  std::vector<double> labels;
  Index rows = 0;
  const auto table = std::make_shared<const CsvTable>(
      path, settings_of(reader), context.notices, [&](Index line, const std::vector<double>& row) {
        const auto missing = std::ranges::find_if(row, [](double x) { return std::isnan(x); });
        if (missing != row.end() && !reader.has_replace_nan()) {
          reject(
              "{}:{}: sample {} has a NaN or no value in column {}, counted from 0. Fill it in, or "
              "set replace_nan {{ value: 0 }} in the reader.",
              path, line, rows, missing - row.begin());
        }
        ++rows;
        if (const Index column = target_columns(reader, std::ssize(row)).first; column >= 0)
          labels.push_back(row[column]);
      });
  const Index classes = labels.empty() ? 0 : label_field(labels, context.classes, name).shape[0];
  const auto open = [=, first = Index{reader.skip_cols()},
                     targets = target_columns(reader, table->columns())](Draw draw) {
    const auto [label, response] = targets;
    const std::vector<double> row = table->row(draw.sample);
    std::vector<double> features;
    for (Index column = first; column < std::ssize(row); ++column) {
      if (column != label && column != response) features.push_back(row[column]);
    }
    if (features.empty())
      reject("{} has no column left for the samples. Set disable_labels or disable_responses.",
             name);
    Sample sample = {{"samples", volume_of(name, {std::ssize(features)}, features)}};
    if (label >= 0)
      sample["labels"] =
          one_hot_volume(name, classes, checked_label(row[label], classes, draw.sample, name));
    if (response >= 0) sample["responses"] = volume_of(name, {1}, {row[response]});
    return sample;
  };
  return {.size = rows,
          .open = open,
          .classes = classes,
          .held_bytes = rows * Index{sizeof(Index)},
          .column_names = table->names()};
}

}  // namespace tilewise
