#include "commands/overrides.hpp"

#include <regex>
#include "schema/algorithm.hpp"
#include "schema/mode.hpp"

namespace tilewise {
namespace {

void override_readers(const Overrides& overrides, proto::DataReader& data) {
  auto& readers = *data.mutable_reader();
  for (proto::Reader& reader : readers) {
    if (overrides.data_folder) reader.set_data_filedir(*overrides.data_folder);
    if (overrides.nan_replacement)
      reader.mutable_replace_nan()->set_value(*overrides.nan_replacement);
    if (overrides.fraction || overrides.sample_count) {
      reader.set_fraction_of_data_to_use(overrides.fraction.value_or(0));
      reader.set_absolute_sample_count(overrides.sample_count.value_or(0));
      reader.clear_first_n();
    }
  }
  for (const auto& [role, files] : overrides.readers) {
    if (!files.folder && !files.data && !files.labels) continue;
    const auto reader = std::ranges::find(
        readers, parse_mode(role), [](const proto::Reader& one) { return parse_mode(one.role()); });
    if (reader == readers.end()) {
      reject(
          "a flag sets the files for '{}', but no reader has that role. Add one, or drop the flag.",
          role);
    }
    if (files.folder) reader->set_data_filedir(*files.folder);
    if (files.data) reader->set_data_filename(*files.data);
    if (files.labels) reader->set_label_filename(*files.labels);
  }
}

}  // namespace

void load_experiment(const Options& options, Experiment& experiment) {
  bool has_own_file = false;
  for (const std::string& path : options.files) {
    static const std::regex numbered(R"((.*trainer)\d*([^/]*))");
    std::smatch parts;
    const bool is_own = options.has_file_per_trainer && std::regex_match(path, parts, numbered);
    experiment.merge_file(
        is_own ? fmt::format("{}{}{}", parts.str(1), experiment.trainer, parts.str(2)) : path);
    has_own_file = has_own_file || is_own;
  }
  if (options.has_file_per_trainer && !has_own_file)
    reject(
        "--generate_multi_proto needs a file with 'trainer0' in its name, and another for each "
        "further trainer.");
  apply_overrides(options, experiment);
}

void apply_overrides(const Options& options, Experiment& experiment) {
  const Overrides& overrides = options.overrides;
  proto::LbannPB& root = experiment.root;
  if (overrides.mini_batch_size)
    root.mutable_trainer()->set_mini_batch_size(*overrides.mini_batch_size);
  if (overrides.random_seed) root.mutable_trainer()->set_random_seed(*overrides.random_seed);
  if (root.has_data_reader()) override_readers(overrides, *root.mutable_data_reader());
  if (!root.has_model()) return;
  if (overrides.num_epochs) root.mutable_model()->set_num_epochs(*overrides.num_epochs);
  if (overrides.num_epochs && root.trainer().has_training_algorithm()) {
    edit_algorithm(*root.mutable_trainer()->mutable_training_algorithm(),
                   [epochs = std::max<Index>(*overrides.num_epochs, 0)](ProtoMessage& config) {
                     if (auto* sgd = settings_as<proto::SGD>(&config))
                       sgd->mutable_stopping_criteria()->set_max_epochs(epochs);
                   });
  }
  if (options.device == Device::cpu) root.mutable_model()->set_disable_cuda(true);
  if (overrides.drop_strategies) {
    for (proto::Layer& layer : *root.mutable_model()->mutable_layer())
      layer.clear_parallel_strategy();
  }
}

}  // namespace tilewise
