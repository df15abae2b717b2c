#pragma once

#include <functional>
#include <memory>
#include <optional>
#include "base/context.hpp"
#include "base/open_file.hpp"

namespace tilewise {

struct CsvSettings {
  /// Either is worked out from the file if it is 0.
  char separator = 0;
  char decimal_mark = 0;
  Index skipped_lines = 0;
  /// These may hold anything.
  Index skipped_columns = 0;
  /// Unset, rows of text are skipped, and a row that may be a header or a sample is rejected.
  std::optional<bool> has_header;
};

/// A file of numbers in rows. It keeps only where each row begins.
class CsvTable {
 public:
  /// Checks every row, and shows each to `visit`.
  CsvTable(const std::string& path, CsvSettings settings, Notices& notices,
           const std::function<void(Index line, const std::vector<double>&)>& visit);

  Index rows() const { return std::ssize(starts_) - 1; }
  Index columns() const { return columns_; }
  /// The header's, after the skipped columns. There are none without a header.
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
