#include "lbann/migration.hpp"

#include <set>

#include "schema/messages.hpp"

namespace tilewise {
namespace {

bool is_of_the_loss(const auto& part) { return part.name().starts_with("loss/"); }

Names operators_of(const proto::Layer& layer) {
  Names kinds;
  for (const proto::Operator& link : layer.operator_layer().ops())
    kinds.emplace_back(unpack(link.parameters())->GetDescriptor()->name());
  return kinds;
}

void migrate_layer(proto::Layer& layer, const proto::Layer& present) {
  if (layer.has_batch_normalization()) {
    layer.mutable_batch_normalization()->set_no_variance_floor(
        present.batch_normalization().no_variance_floor());
  }
  if (operators_of(layer) == Names{"SigmoidOperator"} &&
      operators_of(present) == Names{"LogisticOperator"})
    *layer.mutable_operator_layer() = present.operator_layer();
}

std::set<std::string> kinds_in_loss(const proto::Model& model) {
  std::set<std::string> kinds;
  for (const proto::Layer& layer : model.layer()) {
    if (!is_of_the_loss(layer)) continue;
    kinds.insert(choice_of(layer).name);
    for (const std::string& kind : operators_of(layer))
      kinds.insert(kind == "SigmoidOperator" ? "LogisticOperator" : kind);
  }
  return kinds;
}

/// The loss has gained layers that skip and check labels, and metrics after the user's.
bool has_same_loss(const proto::Model& stored, const proto::Model& present) {
  const auto name_of = [](const proto::Metric& metric) { return metric.layer_metric().name(); };
  return std::ranges::includes(kinds_in_loss(present), kinds_in_loss(stored)) &&
         std::ranges::mismatch(stored.metric(), present.metric(), {}, name_of, name_of).in1 ==
             stored.metric().end();
}

void replace_parts_of_loss(auto& list, const auto& present) {
  list.erase(std::remove_if(list.begin(), list.end(),
                            [](const auto& part) { return is_of_the_loss(part); }),
             list.end());
  for (const auto& part : present) {
    if (is_of_the_loss(part)) *list.Add() = part;
  }
}

std::set<std::string> trained_weights(const proto::Model& model) {
  std::set<std::string> names;
  for (const proto::Weights& weights : model.weights()) {
    if (!weights.optimizer().has_no_optimizer()) names.insert(weights.name());
  }
  return names;
}

/// An imported module had a layer for each operation, and now has a stored graph. Nothing shows
/// whether the two compute the same, so a module counts as the same if it trains the same weights.
void migrate_import(proto::Model& stored, const proto::Model& present, bool has_named_loss) {
  if (!std::ranges::includes(trained_weights(stored), trained_weights(present))) return;
  const auto is_imported_loss = [](const proto::Layer& layer) {
    return is_of_the_loss(layer) && layer.has_stored_graph();
  };
  if (std::ranges::any_of(present.layer(), is_imported_loss) ? has_named_loss
                                                             : !has_same_loss(stored, present))
    return;
  *stored.mutable_layer() = present.layer();
  *stored.mutable_weights() = present.weights();
}

/// The reader for validation did not follow that for training.
void migrate_reader(proto::Reader& reader, const proto::Reader& present) {
  if (reader.role() != "validate") return;
  if (reader.transforms().empty()) *reader.mutable_transforms() = present.transforms();
  if (present.has_replace_nan() && !reader.has_replace_nan())
    *reader.mutable_replace_nan() = present.replace_nan();
}

}  // namespace

proto::LbannPB migrated(const Checkpoint& checkpoint, proto::LbannPB stored,
                        const proto::LbannPB& present) {
  const std::string notes = checkpoint.state().value("/callbacks/notes"_json_pointer, "");
  if (!notes.starts_with(R"({"version": 1,)")) return stored;
  proto::DataReader& data = *stored.mutable_data_reader();
  for (int i = 0; i < std::min(data.reader_size(), present.data_reader().reader_size()); ++i)
    migrate_reader(*data.mutable_reader(i), present.data_reader().reader(i));
  proto::Model& model = *stored.mutable_model();
  const proto::Model& now = present.model();
  for (int i = 0; i < std::min(model.layer_size(), now.layer_size()); ++i)
    migrate_layer(*model.mutable_layer(i), now.layer(i));
  if (const auto parsed = nlohmann::json::parse(notes); parsed.contains("state_dict"))
    migrate_import(model, now, parsed["loss"].is_string());
  if (!has_same_loss(model, now)) return stored;
  replace_parts_of_loss(*model.mutable_layer(), now.layer());
  replace_parts_of_loss(*model.mutable_weights(), now.weights());
  *model.mutable_objective_function()->mutable_layer_term() = now.objective_function().layer_term();
  *model.mutable_metric() = now.metric();
  return stored;
}

}  // namespace tilewise
