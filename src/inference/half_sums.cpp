#include "inference/half_sums.hpp"

#include <algorithm>
#include <cmath>

#include "backend/cpu/gemm.hpp"
#include "backend/cpu/simd/narrow.hpp"

namespace tilewise {
namespace {

/// `rows` runs of `length` halves, which start `pitch` entries apart.
cpu::Block halves(Index rows, Index length, Index pitch) { return {rows, length, pitch, 1}; }

}  // namespace

HalfSums::HalfSums(Index folds, Index channels, std::vector<float> heads, std::vector<float> biases)
    : folds_(folds),
      channels_(channels),
      outputs_(heads.empty() ? channels : std::ssize(biases) / folds),
      heads_(std::move(heads)),
      biases_(std::move(biases)) {}

void HalfSums::add(Index fold, const float* results, const float* weights, Index voxels,
                   std::byte* sums) const {
  std::vector<float> logits(heads_.empty() ? 0 : voxels * outputs_);
  if (!heads_.empty()) {
    for (Index voxel = 0; voxel < voxels; ++voxel)
      std::copy_n(&biases_[fold * outputs_], outputs_, &logits[voxel * outputs_]);
    cpu::gemm({voxels, outputs_, channels_, {channels_, 1}, {1, channels_}, {outputs_, 1}, true},
              results, &heads_[fold * outputs_ * channels_], logits.data());
    results = logits.data();
  }
  // The last fold's sums end with that of the weights.
  const Index length = outputs_ + (fold + 1 == folds_ ? 1 : 0);
  const auto [widen, narrow] = cpu::narrow_routines(DType::f16);
  std::vector<float> totals(voxels * length);
  sums += 2 * fold * outputs_;
  widen(sums, halves(voxels, length, width()), totals.data());
  for (Index voxel = 0; voxel < voxels; ++voxel) {
    float* const own = &totals[voxel * length];
#pragma omp simd
    for (Index i = 0; i < outputs_; ++i) own[i] += weights[voxel] * results[voxel * outputs_ + i];
    if (length > outputs_) own[outputs_] += weights[voxel];
  }
  narrow(totals.data(), halves(voxels, length, width()), sums);
}

void HalfSums::find_means(const std::byte* sums, Index voxels, float* means) const {
  const auto widen = cpu::narrow_routines(DType::f16).widen;
  const std::span all(means, voxels * outputs_);
  std::vector<float> weights(voxels);
  std::vector<float> terms(all.size());
  widen(sums + 2 * (width() - 1), halves(voxels, 1, width()), weights.data());
  std::ranges::fill(all, 0);
  for (Index fold = 0; fold < folds_; ++fold) {
    widen(sums + 2 * fold * outputs_, halves(voxels, outputs_, width()), terms.data());
    for (Index voxel = 0; voxel < voxels; ++voxel) {
#pragma omp simd
      for (Index i = 0; i < outputs_; ++i) terms[voxel * outputs_ + i] /= weights[voxel];
    }
    round_to_half(terms);
    std::ranges::transform(all, terms, all.begin(), std::plus());
    round_to_half(all);
  }
  if (std::ranges::any_of(all, [](float mean) { return std::isinf(mean); }))
    reject("the logits overflow nnU-Net's sums in half precision. Check the scan's intensities.");
  if (folds_ == 1) return;
  for (float& mean : all) mean /= static_cast<float>(folds_);
  round_to_half(all);
}

void round_to_half(std::span<float> numbers) {
  const auto [widen, narrow] = cpu::narrow_routines(DType::f16);
  const cpu::Block row = halves(1, std::ssize(numbers), std::ssize(numbers));
  std::vector<std::byte> rounded(2 * numbers.size());
  narrow(numbers.data(), row, rounded.data());
  widen(rounded.data(), row, numbers.data());
}

}  // namespace tilewise
