#pragma once

#include <functional>
#include <memory>
#include <optional>
#include "base/context.hpp"
#include "base/open_file.hpp"

namespace tilewise {

struct CsvSettings {
  /// `separator` and `decimal_mark` are inferred from the file if 0.
  char separator = 0;
  char decimal_mark = 0;
  Index skipped_lines = 0;
  /// Skipped columns need not be numeric.
  Index skipped_columns = 0;
  /// If unset, text rows are skipped, and a row that could be a header or a sample is an error.
  std::optional<bool> has_header;
};

/// A numeric table on disk. Only the row offsets are kept in memory.
class CsvTable {
 public:
  /// Validates every row and passes it to `visit`.
  CsvTable(const std::string& path, CsvSettings settings, Notices& notices,
           const std::function<void(Index line, const std::vector<double>&)>& visit);

  Index rows() const { return std::ssize(starts_) - 1; }
  Index columns() const { return columns_; }
  /// The header's column names after the skipped columns. Empty without a header.
  const std::vector<std::string>& names() const { return names_; }
  /// Skipped columns hold 0, and missing values NaN.
  std::vector<double> row(Index number) const;

 private:
  OpenFile file_;
  CsvSettings settings_;
  Index columns_ = 0;
  std::vector<std::string> names_;
  std::vector<Index> starts_;
};

}  // namespace tilewise
