#include <algorithm>
#include <array>

#include "cuda/errata.hpp"
#include "cuda/libraries.hpp"

namespace tilewise::cuda {
namespace {

using Name = cudnnBackendAttributeName_t;

/// How many of the heuristics' engine configurations are tried.
constexpr int most_candidates = 64;
constexpr std::int64_t alignment = 16;
/// The IDs of the image, the filter and the output.
constexpr std::array<std::int64_t, 3> tensor_ids = {1, 2, 3};

/// A descriptor of cuDNN's graph API. Keeps the descriptors that it refers to alive.
class Descriptor {
 public:
  explicit Descriptor(cudnnBackendDescriptorType_t kind) {
    cudnnBackendDescriptor_t created = nullptr;
    check(TW_CUDNN(cudnnBackendCreateDescriptor)(kind, &created));
    handle_ = own(created, TW_CUDNN(cudnnBackendDestroyDescriptor));
  }

  cudnnBackendDescriptor_t get() const { return handle_.get(); }

  void set(Name name, cudnnBackendAttributeType_t type, const void* values,
           std::int64_t count = 1) const {
    check(TW_CUDNN(cudnnBackendSetAttribute)(get(), name, type, count, values));
  }
  void set(Name name, std::span<const std::int64_t> values) const {
    set(name, CUDNN_TYPE_INT64, values.data(), std::ssize(values));
  }
  void set(Name name, std::int64_t value) const { set(name, CUDNN_TYPE_INT64, &value); }
  void set(Name name, const Descriptor& other) {
    const cudnnBackendDescriptor_t value = other.get();
    set(name, CUDNN_TYPE_BACKEND_DESCRIPTOR, static_cast<const void*>(&value));
    parts_.insert(parts_.end(), other.parts_.begin(), other.parts_.end());
    parts_.push_back(other.handle_);
  }

  std::int64_t number(Name name) const {
    std::int64_t value = 0;
    read(name, CUDNN_TYPE_INT64, std::span(&value, 1));
    return value;
  }

  /// Returns the number of values read, at most `room.size()`.
  template <class T>
  std::int64_t read(Name name, cudnnBackendAttributeType_t type, std::span<T> room) const {
    std::int64_t count = 0;
    check(TW_CUDNN(cudnnBackendGetAttribute)(get(), name, type, std::ssize(room), &count,
                                             static_cast<void*>(room.data())));
    return std::min(count, std::ssize(room));
  }

  void finalize(std::source_location where = std::source_location::current()) const {
    check(TW_CUDNN(cudnnBackendFinalize)(get()), where);
  }

  /// Finalizes the descriptor. Returns false if cuDNN does not support it.
  bool is_supported() const {
    const cudnnStatus_t status = TW_CUDNN(cudnnBackendFinalize)(get());
    if (CUDNN_STATUS_CATEGORY(status) == CUDNN_STATUS_NOT_SUPPORTED) return false;
    check(status);
    return true;
  }

 private:
  std::vector<Owned<cudnnBackendDescriptor_t>> parts_;
  Owned<cudnnBackendDescriptor_t> handle_;
};

cudnnDataType_t type_of(DType dtype) {
  if (is_narrow(dtype)) return dtype == DType::f16 ? CUDNN_DATA_HALF : CUDNN_DATA_BFLOAT16;
  return dtype == DType::f32 ? CUDNN_DATA_FLOAT : CUDNN_DATA_DOUBLE;
}

Descriptor tensor_of(const gpu::Convolution& convolution, int role) {
  const Shape& shape = convolution.shapes[role];
  Strides strides(shape.size(), 1);
  Index stride = shape[1];
  for (int axis = count_of(shape) - 1; axis > 1; --axis)
    strides[axis] = std::exchange(stride, stride * shape[axis]);
  strides[0] = stride;
  const cudnnDataType_t type = type_of(convolution.dtype);
  Descriptor tensor(CUDNN_BACKEND_TENSOR_DESCRIPTOR);
  tensor.set(CUDNN_ATTR_TENSOR_DATA_TYPE, CUDNN_TYPE_DATA_TYPE, &type);
  tensor.set(CUDNN_ATTR_TENSOR_DIMENSIONS, shape);
  tensor.set(CUDNN_ATTR_TENSOR_STRIDES, strides);
  tensor.set(CUDNN_ATTR_TENSOR_UNIQUE_ID, tensor_ids[role]);
  tensor.set(CUDNN_ATTR_TENSOR_BYTE_ALIGNMENT, alignment);
  tensor.finalize();
  return tensor;
}

/// The number of groups follows from the tensors' channels.
Descriptor windows_of(const gpu::Convolution& convolution) {
  const cudnnDataType_t arithmetic = type_of(widened(convolution.dtype));
  const cudnnConvolutionMode_t mode = CUDNN_CROSS_CORRELATION;
  Descriptor windows(CUDNN_BACKEND_CONVOLUTION_DESCRIPTOR);
  windows.set(CUDNN_ATTR_CONVOLUTION_COMP_TYPE, CUDNN_TYPE_DATA_TYPE, &arithmetic);
  windows.set(CUDNN_ATTR_CONVOLUTION_CONV_MODE, CUDNN_TYPE_CONVOLUTION_MODE, &mode);
  windows.set(CUDNN_ATTR_CONVOLUTION_SPATIAL_DIMS, std::ssize(convolution.strides));
  windows.set(CUDNN_ATTR_CONVOLUTION_PRE_PADDINGS, convolution.low_pads);
  windows.set(CUDNN_ATTR_CONVOLUTION_POST_PADDINGS, convolution.high_pads);
  windows.set(CUDNN_ATTR_CONVOLUTION_DILATIONS, convolution.dilations);
  windows.set(CUDNN_ATTR_CONVOLUTION_FILTER_STRIDES, convolution.strides);
  windows.finalize();
  return windows;
}

struct Pass {
  cudnnBackendDescriptorType_t kind;
  std::array<Name, 3> tensors;
  Name windows;
  Name alpha;
  Name beta;
};

/// Indexed by the tensor that is computed.
constexpr std::array<Pass, 3> passes = {{
    {CUDNN_BACKEND_OPERATION_CONVOLUTION_BACKWARD_DATA_DESCRIPTOR,
     {CUDNN_ATTR_OPERATION_CONVOLUTION_BWD_DATA_DX, CUDNN_ATTR_OPERATION_CONVOLUTION_BWD_DATA_W,
      CUDNN_ATTR_OPERATION_CONVOLUTION_BWD_DATA_DY},
     CUDNN_ATTR_OPERATION_CONVOLUTION_BWD_DATA_CONV_DESC,
     CUDNN_ATTR_OPERATION_CONVOLUTION_BWD_DATA_ALPHA,
     CUDNN_ATTR_OPERATION_CONVOLUTION_BWD_DATA_BETA},
    {CUDNN_BACKEND_OPERATION_CONVOLUTION_BACKWARD_FILTER_DESCRIPTOR,
     {CUDNN_ATTR_OPERATION_CONVOLUTION_BWD_FILTER_X, CUDNN_ATTR_OPERATION_CONVOLUTION_BWD_FILTER_DW,
      CUDNN_ATTR_OPERATION_CONVOLUTION_BWD_FILTER_DY},
     CUDNN_ATTR_OPERATION_CONVOLUTION_BWD_FILTER_CONV_DESC,
     CUDNN_ATTR_OPERATION_CONVOLUTION_BWD_FILTER_ALPHA,
     CUDNN_ATTR_OPERATION_CONVOLUTION_BWD_FILTER_BETA},
    {CUDNN_BACKEND_OPERATION_CONVOLUTION_FORWARD_DESCRIPTOR,
     {CUDNN_ATTR_OPERATION_CONVOLUTION_FORWARD_X, CUDNN_ATTR_OPERATION_CONVOLUTION_FORWARD_W,
      CUDNN_ATTR_OPERATION_CONVOLUTION_FORWARD_Y},
     CUDNN_ATTR_OPERATION_CONVOLUTION_FORWARD_CONV_DESC,
     CUDNN_ATTR_OPERATION_CONVOLUTION_FORWARD_ALPHA,
     CUDNN_ATTR_OPERATION_CONVOLUTION_FORWARD_BETA},
}};

/// The caller finalizes the descriptor.
Descriptor operation_of(const gpu::Convolution& convolution) {
  const Pass& pass = passes[convolution.result];
  Descriptor operation(pass.kind);
  for (int role = 0; role < 3; ++role)
    operation.set(pass.tensors[role], tensor_of(convolution, role));
  operation.set(pass.windows, windows_of(convolution));
  for (const auto& [name, factor] :
       {std::pair(pass.alpha, 1.0), {pass.beta, convolution.accumulates ? 1.0 : 0.0}}) {
    const auto as_float = static_cast<float>(factor);
    convolution.dtype == DType::f64 ? operation.set(name, CUDNN_TYPE_DOUBLE, &factor)
                                    : operation.set(name, CUDNN_TYPE_FLOAT, &as_float);
  }
  return operation;
}

/// Engine configurations, best first.
std::vector<Descriptor> candidates_for(const Descriptor& graph, cudnnBackendHeurMode_t mode) {
  Descriptor heuristics(CUDNN_BACKEND_ENGINEHEUR_DESCRIPTOR);
  heuristics.set(CUDNN_ATTR_ENGINEHEUR_OPERATION_GRAPH, graph);
  heuristics.set(CUDNN_ATTR_ENGINEHEUR_MODE, CUDNN_TYPE_HEUR_MODE, &mode);
  if (!heuristics.is_supported()) return {};
  std::vector<Descriptor> candidates;
  std::vector<cudnnBackendDescriptor_t> handles;
  while (handles.size() < most_candidates)
    handles.push_back(candidates.emplace_back(CUDNN_BACKEND_ENGINECFG_DESCRIPTOR).get());
  const std::int64_t count = heuristics.read(CUDNN_ATTR_ENGINEHEUR_RESULTS,
                                             CUDNN_TYPE_BACKEND_DESCRIPTOR, std::span(handles));
  candidates.erase(candidates.begin() + count, candidates.end());
  return candidates;
}

Descriptor engine_of(const Descriptor& candidate) {
  Descriptor engine(CUDNN_BACKEND_ENGINE_DESCRIPTOR);
  cudnnBackendDescriptor_t handle = engine.get();
  candidate.read(CUDNN_ATTR_ENGINECFG_ENGINE, CUDNN_TYPE_BACKEND_DESCRIPTOR, std::span(&handle, 1));
  return engine;
}

/// Replicas must be bitwise equal, and only the user may choose a lower precision.
bool has_allowed_notes(const Descriptor& engine, const gpu::Convolution& convolution) {
  std::vector<cudnnBackendNumericalNote_t> notes(CUDNN_NUMERICAL_NOTE_TYPE_COUNT);
  notes.resize(
      engine.read(CUDNN_ATTR_ENGINE_NUMERICAL_NOTE, CUDNN_TYPE_NUMERICAL_NOTE, std::span(notes)));
  return std::ranges::all_of(notes, [&](cudnnBackendNumericalNote_t note) {
    switch (note) {
      case CUDNN_NUMERICAL_NOTE_NONDETERMINISTIC:
      case CUDNN_NUMERICAL_NOTE_DOWN_CONVERT_INPUTS:
      case CUDNN_NUMERICAL_NOTE_REDUCED_PRECISION_REDUCTION: return false;
      case CUDNN_NUMERICAL_NOTE_TENSOR_CORE:
        return convolution.dtype != DType::f32 || convolution.allows_tf32;
      case CUDNN_NUMERICAL_NOTE_FFT:
      case CUDNN_NUMERICAL_NOTE_WINOGRAD: return convolution.allows_transforms;
      default: return true;
    }
  });
}

struct Planned {
  Owned<cudnnHandle_t> handle;
  Descriptor graph;
  Descriptor plan;
};

void execute(cudnnHandle_t handle, const Descriptor& plan, std::span<std::byte* const> at) {
  const Descriptor addresses(CUDNN_BACKEND_VARIANT_PACK_DESCRIPTOR);
  addresses.set(CUDNN_ATTR_VARIANT_PACK_DATA_POINTERS, CUDNN_TYPE_VOID_PTR,
                static_cast<const void*>(at.data()), 3);
  addresses.set(CUDNN_ATTR_VARIANT_PACK_UNIQUE_IDS, tensor_ids);
  addresses.set(CUDNN_ATTR_VARIANT_PACK_WORKSPACE, CUDNN_TYPE_VOID_PTR,
                static_cast<const void*>(&at[3]));
  addresses.finalize();
  check(TW_CUDNN(cudnnBackendExecute)(handle, plan.get(), addresses.get()));
}

}  // namespace

Convolutions::Convolutions(std::shared_ptr<Context> context) : context_(std::move(context)) {
  cudnnHandle_t handle = nullptr;
  check(TW_CUDNN(cudnnCreate)(&handle));
  handle_ = context_->own(handle, TW_CUDNN(cudnnDestroy));
  check(TW_CUDNN(cudnnSetStream)(handle, context_->stream()));
}

std::vector<gpu::ConvolutionPlan> Convolutions::plan(const gpu::Convolution& convolution,
                                                     int most) const {
  cudnnHandle_t handle = handle_.get();
  const Descriptor operation = operation_of(convolution);
  if (!operation.is_supported()) return {};
  Descriptor graph(CUDNN_BACKEND_OPERATIONGRAPH_DESCRIPTOR);
  graph.set(CUDNN_ATTR_OPERATIONGRAPH_OPS, operation);
  graph.set(CUDNN_ATTR_OPERATIONGRAPH_HANDLE, CUDNN_TYPE_HANDLE, static_cast<const void*>(&handle));
  if (!graph.is_supported()) return {};
  std::vector<gpu::ConvolutionPlan> plans;
  for (const cudnnBackendHeurMode_t mode : {CUDNN_HEUR_MODE_A, CUDNN_HEUR_MODE_FALLBACK}) {
    for (const Descriptor& candidate : candidates_for(graph, mode)) {
      const Descriptor engine = engine_of(candidate);
      const auto number = static_cast<int>(engine.number(CUDNN_ATTR_ENGINE_GLOBAL_INDEX));
      if (!has_allowed_notes(engine, convolution) ||
          has_erratum(convolution, number, TW_CUDNN(cudnnGetVersion)(), context_->architecture()))
        continue;
      Descriptor plan(CUDNN_BACKEND_EXECUTION_PLAN_DESCRIPTOR);
      plan.set(CUDNN_ATTR_EXECUTION_PLAN_HANDLE, CUDNN_TYPE_HANDLE,
               static_cast<const void*>(&handle));
      plan.set(CUDNN_ATTR_EXECUTION_PLAN_ENGINE_CONFIG, candidate);
      // A candidate can fail with many statuses, none of which rules out the next candidate.
      if (TW_CUDNN(cudnnBackendFinalize)(plan.get()) != CUDNN_STATUS_SUCCESS) continue;
      if (plan.number(CUDNN_ATTR_EXECUTION_PLAN_WORKSPACE_SIZE) > convolution.workspace_bytes)
        continue;
      // Descriptors hold compiled kernels, which are unloaded within the GPU's context.
      const auto kept = context_->own(new Planned{handle_, graph, plan}, [](Planned* planned) {
        delete planned;
        return CUDA_SUCCESS;
      });
      const auto launch = [context = context_.get(), kept](std::span<std::byte* const> at) {
        const Context::Current current(*context);
        execute(kept->handle.get(), kept->plan, at);
      };
      plans.push_back({launch, number});
      if (count_of(plans) == most) return plans;
    }
  }
  return plans;
}

}  // namespace tilewise::cuda
