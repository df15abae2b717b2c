#include "base/text.hpp"
#include "train/callback.hpp"

namespace tilewise {
namespace {

constexpr std::string_view first_columns = "mode,epoch,step,objective";

/// Quoted, and never taken for a formula.
std::string as_cell(const std::string& text) {
  std::string cell = text.find_first_of("=+-@\t\r") == 0 ? "\"'" : "\"";
  for (const char letter : text) cell.append(letter == '"' ? 2 : 1, letter);
  return cell + '"';
}

/// Removes the first row, and returns its cells with their quotes.
Names take_row(std::string_view& text) {
  Names cells(1);
  for (bool is_quoted = false; !text.empty();) {
    const char letter = text[0];
    text.remove_prefix(1);
    is_quoted = is_quoted != (letter == '"');
    if (!is_quoted && letter == '\n') break;
    if (!is_quoted && letter == ',') {
      cells.emplace_back();
    } else if (is_quoted || letter != '\r') {
      cells.back() += letter;
    }
  }
  return cells;
}

/// A row for each pass since the model's first step, including those of earlier runs.
class MetricsTable final : public Callback {
 public:
  explicit MetricsTable(std::string path) : path_(std::move(path)) {}

  void on_train_begin(Run& run) override {
    reserve_path(run, path_, "--metrics-csv", first_columns);
    if (!run.is_writer()) return;
    std::string_view header = first_columns;
    columns_ = take_row(header);
    const std::vector<Pass>& known = run.history.finished;
    keep_rows_up_to(known.empty() ? run.runner.state.step : known[0].step - 1);
    for (const Metric& metric : run.runner.model.metrics()) add_column(as_cell(metric.name));
    write(run);
  }

  void on_pass_end(Run& run, const Pass& /*pass*/) override {
    if (run.is_writer()) write(run);
  }

 private:
  static constexpr int step_column = 2;
  static constexpr int objective_column = 3;

  void keep_rows_up_to(Index last_step) {
    if (last_step < 1 || !std::filesystem::is_regular_file(path_)) return;
    const OpenFile file(path_);
    const std::string contents = file.read(0, file.size());
    std::string_view rest = contents;
    if (!rest.starts_with(first_columns)) return;
    const Names header = take_row(rest);
    while (!rest.empty()) {
      Names row = take_row(rest);
      if (count_of(row) > step_column && parse_integer(row[step_column]) <= last_step)
        earlier_rows_.push_back(std::move(row));
    }
    if (!earlier_rows_.empty()) columns_ = header;
  }

  /// Metrics may share a name.
  void add_column(const std::string& name) {
    int column = objective_column + 1;
    while (column < count_of(columns_) &&
           (columns_[column] != name || std::ranges::count(sum_columns_, column) > 0))
      ++column;
    if (column == count_of(columns_)) columns_.push_back(name);
    sum_columns_.push_back(column);
  }

  void write(const Run& run) const {
    std::vector<Names> rows = joined({columns_}, earlier_rows_);
    for (const Pass& pass : run.history.finished) {
      Names& row = rows.emplace_back(Names{
          std::string(name_of(pass.mode)),
          pass.mode == Mode::test ? "" : std::to_string(pass.epoch), std::to_string(pass.step)});
      row.resize(columns_.size());
      for (int i = 0; i < count_of(pass.sums); ++i)
        row[sum_columns_[i]] = fmt::to_string(pass.sums[i] / static_cast<double>(pass.samples));
    }
    std::string text;
    for (Names& row : rows) {
      row.resize(std::max(row.size(), columns_.size()));
      text += fmt::format("{}\n", fmt::join(row, ","));
    }
    run.outputs.write(path_, text);
  }

  std::string path_;
  Names columns_;
  /// The column of each of a pass's sums.
  std::vector<int> sum_columns_ = {objective_column};
  std::vector<Names> earlier_rows_;
};

}  // namespace

std::unique_ptr<Callback> make_metrics_table(const std::string& path) {
  return std::make_unique<MetricsTable>(path);
}

}  // namespace tilewise
