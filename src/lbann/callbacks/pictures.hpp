#pragma once

#include "io/formats/image.hpp"
#include "lbann/model_state.hpp"

namespace tilewise {

/// Whether a layer's first output has rows and columns.
bool is_picture(const Model& model, const std::string& layer);
void require_picture(const Model& model, const std::string& layer);

/// For each layer, a picture of each sample. A volume shows its middle slice, and the range of each
/// picture fills the bytes. Three channels of an image are colours; others stand side by side.
std::vector<std::vector<Image>> pictures_of(StepRunner& runner, const Names& layers,
                                            const MiniBatch& batch);

}  // namespace tilewise
