#pragma once

#include "lbann/layers/layer.hpp"
#include "lbann/model/lowering_context.hpp"

namespace tilewise {

/// Serves one layer's requests, and applies its definition to complex numbers where need be.
class ModelScope final : public LayerScope {
 public:
  ModelScope(LoweringContext& context, const WiredLayer& layer, const Mesh& mesh)
      : context_(context), layer_(layer), mesh_(mesh) {}

  /// The other public members must have been set.
  std::vector<Complex> lower(const LayerKind& kind, const std::vector<Complex>& parents);

  Value weights(const WeightsSlot& slot) override;
  Value shaped_weights() override;
  void note_use(WeightsUse use) override;
  void skip_weights(std::string_view reason) override;
  void update(Value statistics, Value next) override;
  Value data(const std::string& field) override;
  Value random(Value like, Variate variate) override;
  Value first_sample() override;
  Value sample_groups(Value x, Index size) override;
  std::shared_ptr<GraphReplay>& replay(const std::string& first) override {
    return context_.replays[first];
  }
  Notices& notices() override { return context_.notices; }
  void describe(std::string line) override { facts.details.push_back(std::move(line)); }

  LayerFacts facts;

 private:
  using Part = Value Complex::*;

  /// One application of the definition. `weights` then gives the part `factor` of the first slot,
  /// and the part `addend` of the others, or zeros if that is null.
  std::vector<Complex> apply(const LayerKind& kind, const std::vector<Complex>& parents,
                             Part factor = &Complex::re, Part addend = &Complex::re);
  std::vector<Complex> lower_by_parts(const LayerKind& kind, const std::vector<Complex>& parents);

  LoweringContext& context_;
  const WiredLayer& layer_;
  Mesh mesh_;
  Part factor_ = &Complex::re;
  Part addend_ = &Complex::re;
  int next_slot_ = 0;
  int draws_ = 0;
};

}  // namespace tilewise
