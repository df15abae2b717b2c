#pragma once

#include "backend/gpu/gpu_backend.hpp"
#include "cli/options.hpp"
#include "model/model.hpp"
#include "runtime/runtime.hpp"

namespace tilewise {

/// One rank's back ends, and its GPU if the model needs one.
class Devices {
 public:
  /// They can plan, but a GPU's cannot run anything yet. It keeps references to the arguments.
  Devices(const Options& options, const Model& model, int threads, Notices& notices);

  /// Opens the GPU if there is to be one, and connects it to the others. All ranks call this.
  void open(Communicator& ranks, int place_on_host);

  Backends backends() const { return {cpu_.get(), gpu_backend_.get()}; }
  const Gpu* gpu() const { return gpu_ ? &*gpu_ : nullptr; }
  /// What the run's first line says about the GPU and the precision, if anything.
  std::string summary() const;

 private:
  const Options& options_;
  const Model& model_;
  Notices& notices_;
  gpu::Settings settings_;
  std::unique_ptr<Backend> cpu_;
  std::unique_ptr<gpu::Driver> driver_;
  std::optional<gpu::Compiler> compiler_;
  std::unique_ptr<Backend> gpu_backend_;
  std::unique_ptr<Communicator> messages_;
  bool is_staged_ = false;
  std::optional<Gpu> gpu_;
};

}  // namespace tilewise
