#pragma once

#include "base/scratch_file.hpp"
#include "compiler/out_of_core.hpp"
#include "runtime/execution.hpp"
#include "runtime/runtime.hpp"

namespace tilewise {

/// Its frame is a scratch file. It keeps references to the arguments.
class OutOfCoreExecutor final : public Execution {
 public:
  OutOfCoreExecutor(Runtime& runtime, const OutOfCoreProgram& program)
      : runtime_(runtime), program_(program) {}

  void run(Stage stage, const Feeder& feed, Index ticket) override;
  bool stream_output(int index, const OutputSink& sink) override;
  void lend_output(int index, const OutputSink& use) const override;
  void copy_frame(const Execution& other) override;

 private:
  const ScratchFile& open_file();
  void deliver(const OutOfCoreProgram::Delivery& delivery, const std::byte* entries,
               const std::map<int, OutputSink>& sinks);

  Runtime& runtime_;
  const OutOfCoreProgram& program_;
  std::optional<ScratchFile> file_;
  std::map<int, OutputSink> sinks_;
  /// The outputs that had no sink, whole.
  std::map<int, std::vector<std::byte>> outputs_;
};

}  // namespace tilewise
