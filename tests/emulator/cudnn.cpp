#include <cudnn.h>
#include <dlfcn.h>

#include <algorithm>
#include <bit>
#include <cstring>
#include <map>
#include <memory>

#include "emulator/convolution.hpp"

namespace tilewise::emulator {
namespace {

// Descriptors that need no GPU also go to the real cuDNN, which then checks them.

using Name = cudnnBackendAttributeName_t;

#define TW_REAL(function) \
  reinterpret_cast<decltype(&(function))>(dlsym(dlopen("libcudnn.so.9", RTLD_NOW), #function))

/// What the heuristics suggest, in their order. Only the last may always be used.
enum class Engine : std::uint8_t { nondeterministic, unsupported, greedy, tensor_core, plain };
constexpr int engines = 5;

struct Descriptor {
  template <class T> std::vector<T> list(Name name) const {
    const std::string& bytes = attributes.at(name);
    std::vector<T> values(bytes.size() / sizeof(T));
    std::memcpy(static_cast<void*>(values.data()), bytes.data(), bytes.size());
    return values;
  }
  template <class T> T one(Name name) const { return list<T>(name).at(0); }
  const Descriptor& part(Name name) const { return *static_cast<Descriptor*>(one<void*>(name)); }

  cudnnBackendDescriptorType_t kind;
  cudnnBackendDescriptor_t real = nullptr;
  std::map<Name, std::string> attributes;
  bool is_final = false;
  /// From the operation on, each descriptor takes these over from the one that it refers to.
  Convolution convolution{};
  std::array<std::int64_t, 3> ids{};
  Engine engine = Engine::plain;
};

Descriptor& descriptor_of(cudnnBackendDescriptor_t handle) {
  return *static_cast<Descriptor*>(handle);
}

/// The tensor that an operation computes, or -1 for another descriptor.
int result_of(cudnnBackendDescriptorType_t kind) {
  if (kind == CUDNN_BACKEND_OPERATION_CONVOLUTION_BACKWARD_DATA_DESCRIPTOR) return 0;
  if (kind == CUDNN_BACKEND_OPERATION_CONVOLUTION_BACKWARD_FILTER_DESCRIPTOR) return 1;
  return kind == CUDNN_BACKEND_OPERATION_CONVOLUTION_FORWARD_DESCRIPTOR ? 2 : -1;
}

void read_operation(Descriptor& operation) {
#define TW_NAMES(PASS, X, W, Y)                                                                   \
  {                                                                                               \
    CUDNN_ATTR_OPERATION_CONVOLUTION_##PASS##_##X, CUDNN_ATTR_OPERATION_CONVOLUTION_##PASS##_##W, \
        CUDNN_ATTR_OPERATION_CONVOLUTION_##PASS##_##Y,                                            \
        CUDNN_ATTR_OPERATION_CONVOLUTION_##PASS##_CONV_DESC,                                      \
        CUDNN_ATTR_OPERATION_CONVOLUTION_##PASS##_BETA                                            \
  }
  constexpr Name all_names[3][5] = {TW_NAMES(BWD_DATA, DX, W, DY), TW_NAMES(BWD_FILTER, X, DW, DY),
                                    TW_NAMES(FORWARD, X, W, Y)};
  static const std::map<cudnnDataType_t, DType> types = {{CUDNN_DATA_HALF, DType::f16},
                                                         {CUDNN_DATA_BFLOAT16, DType::bf16},
                                                         {CUDNN_DATA_FLOAT, DType::f32},
                                                         {CUDNN_DATA_DOUBLE, DType::f64}};
  Convolution& convolution = operation.convolution;
  convolution.result = result_of(operation.kind);
  const auto& names = all_names[convolution.result];
  for (int role = 0; role < 3; ++role) {
    const Descriptor& tensor = operation.part(names[role]);
    convolution.dtype = types.at(tensor.one<cudnnDataType_t>(CUDNN_ATTR_TENSOR_DATA_TYPE));
    convolution.shapes[role] = tensor.list<Index>(CUDNN_ATTR_TENSOR_DIMENSIONS);
    convolution.strides[role] = tensor.list<Index>(CUDNN_ATTR_TENSOR_STRIDES);
    operation.ids[role] = tensor.one<Index>(CUDNN_ATTR_TENSOR_UNIQUE_ID);
  }
  const Descriptor& windows = operation.part(names[3]);
  convolution.steps = windows.list<Index>(CUDNN_ATTR_CONVOLUTION_FILTER_STRIDES);
  convolution.dilations = windows.list<Index>(CUDNN_ATTR_CONVOLUTION_DILATIONS);
  convolution.low_pads = windows.list<Index>(CUDNN_ATTR_CONVOLUTION_PRE_PADDINGS);
  convolution.high_pads = windows.list<Index>(CUDNN_ATTR_CONVOLUTION_POST_PADDINGS);
  convolution.beta = convolution.dtype == DType::f64 ? operation.one<double>(names[4])
                                                     : operation.one<float>(names[4]);
  require(convolution.is_consistent(), "a convolution's shapes do not agree");
  require(windows.one<int>(CUDNN_ATTR_CONVOLUTION_CONV_MODE) == CUDNN_CROSS_CORRELATION,
          "a flipped filter");
}

/// Some unequal padding is refused, so that both ways to deal with it run.
bool has_engines(const Convolution& convolution) {
  return setting("CUDNN", 1) != 0 &&
         (convolution.low_pads == convolution.high_pads || convolution.shapes[1][0] % 2 == 0);
}

void inherit(Descriptor& heir, const Descriptor& from) {
  heir.convolution = from.convolution;
  heir.ids = from.ids;
  heir.engine = from.engine;
}

Index workspace_of(Engine engine) { return engine == Engine::greedy ? Index{1} << 40 : 4096; }

}  // namespace

extern "C" {

cudnnStatus_t cudnnCreate(cudnnHandle_t* handle) {
  *handle = reinterpret_cast<cudnnHandle_t>(new cudaStream_t());
  return CUDNN_STATUS_SUCCESS;
}

cudnnStatus_t cudnnDestroy(cudnnHandle_t handle) {
  delete reinterpret_cast<cudaStream_t*>(handle);
  return CUDNN_STATUS_SUCCESS;
}

cudnnStatus_t cudnnSetStream(cudnnHandle_t handle, cudaStream_t stream) {
  *reinterpret_cast<cudaStream_t*>(handle) = stream;
  return CUDNN_STATUS_SUCCESS;
}

cudnnStatus_t cudnnBackendCreateDescriptor(cudnnBackendDescriptorType_t kind,
                                           cudnnBackendDescriptor_t* handle) {
  auto* descriptor = new Descriptor{kind};
  *handle = descriptor;
  const bool is_real = result_of(kind) >= 0 || kind == CUDNN_BACKEND_TENSOR_DESCRIPTOR ||
                       kind == CUDNN_BACKEND_CONVOLUTION_DESCRIPTOR ||
                       kind == CUDNN_BACKEND_VARIANT_PACK_DESCRIPTOR;
  return is_real ? TW_REAL(cudnnBackendCreateDescriptor)(kind, &descriptor->real)
                 : CUDNN_STATUS_SUCCESS;
}

cudnnStatus_t cudnnBackendDestroyDescriptor(cudnnBackendDescriptor_t handle) {
  const std::unique_ptr<Descriptor> descriptor(&descriptor_of(handle));
  return descriptor->real == nullptr ? CUDNN_STATUS_SUCCESS
                                     : TW_REAL(cudnnBackendDestroyDescriptor)(descriptor->real);
}

cudnnStatus_t cudnnBackendSetAttribute(cudnnBackendDescriptor_t handle, Name name,
                                       cudnnBackendAttributeType_t type, int64_t count,
                                       const void* values) {
  Descriptor& descriptor = descriptor_of(handle);
  const bool is_long = type == CUDNN_TYPE_INT64 || type == CUDNN_TYPE_DOUBLE ||
                       type == CUDNN_TYPE_HANDLE || type == CUDNN_TYPE_VOID_PTR ||
                       type == CUDNN_TYPE_BACKEND_DESCRIPTOR;
  descriptor.attributes[name].assign(static_cast<const char*>(values), count * (is_long ? 8 : 4));
  if (type == CUDNN_TYPE_BACKEND_DESCRIPTOR) {
    const Descriptor& part = descriptor.part(name);
    if (!part.is_final) return CUDNN_STATUS_BAD_PARAM_NOT_FINALIZED;
    inherit(descriptor, part);
    values = static_cast<const void*>(&part.real);
  }
  if (descriptor.real == nullptr) return CUDNN_STATUS_SUCCESS;
  return TW_REAL(cudnnBackendSetAttribute)(descriptor.real, name, type, count, values);
}

cudnnStatus_t cudnnBackendFinalize(cudnnBackendDescriptor_t handle) {
  Descriptor& descriptor = descriptor_of(handle);
  if (result_of(descriptor.kind) >= 0) read_operation(descriptor);
  if (descriptor.engine == Engine::unsupported) return CUDNN_STATUS_NOT_SUPPORTED;
  descriptor.is_final = true;
  return descriptor.real == nullptr ? CUDNN_STATUS_SUCCESS
                                    : TW_REAL(cudnnBackendFinalize)(descriptor.real);
}

cudnnStatus_t cudnnBackendGetAttribute(cudnnBackendDescriptor_t handle, Name name,
                                       cudnnBackendAttributeType_t, int64_t room, int64_t* found,
                                       void* values) {
  const Descriptor& descriptor = descriptor_of(handle);
  if (!descriptor.is_final) return CUDNN_STATUS_NOT_INITIALIZED;
  *found = 1;
  if (name == CUDNN_ATTR_ENGINEHEUR_RESULTS || name == CUDNN_ATTR_ENGINECFG_ENGINE) {
    const bool lists = name == CUDNN_ATTR_ENGINEHEUR_RESULTS;
    if (lists) *found = has_engines(descriptor.convolution) ? std::min<Index>(room, engines) : 0;
    for (int i = 0; i < *found; ++i) {
      Descriptor& filled = descriptor_of(static_cast<cudnnBackendDescriptor_t*>(values)[i]);
      inherit(filled, descriptor);
      if (lists) filled.engine = static_cast<Engine>(i);
      filled.is_final = true;
    }
  } else if (name == CUDNN_ATTR_ENGINE_NUMERICAL_NOTE) {
    const bool is_tensor_core = descriptor.engine == Engine::tensor_core;
    *found = is_tensor_core || descriptor.engine == Engine::nondeterministic ? 1 : 0;
    *static_cast<cudnnBackendNumericalNote_t*>(values) =
        is_tensor_core ? CUDNN_NUMERICAL_NOTE_TENSOR_CORE : CUDNN_NUMERICAL_NOTE_NONDETERMINISTIC;
  } else if (name == CUDNN_ATTR_EXECUTION_PLAN_WORKSPACE_SIZE) {
    *static_cast<Index*>(values) = workspace_of(descriptor.engine);
  } else {
    return CUDNN_STATUS_BAD_PARAM;
  }
  return CUDNN_STATUS_SUCCESS;
}

cudnnStatus_t cudnnBackendExecute(cudnnHandle_t handle, cudnnBackendDescriptor_t plan_handle,
                                  cudnnBackendDescriptor_t pack_handle) {
  count("convolutions");
  const Descriptor& plan = descriptor_of(plan_handle);
  const Descriptor& pack = descriptor_of(pack_handle);
  require(plan.engine != Engine::nondeterministic, "a nondeterministic convolution");
  const auto ids = pack.list<Index>(CUDNN_ATTR_VARIANT_PACK_UNIQUE_IDS);
  std::array<void*, 3> addresses{};
  for (int role = 0; role < 3; ++role) {
    addresses[role] = pack.list<void*>(CUDNN_ATTR_VARIANT_PACK_DATA_POINTERS)
                          .at(std::ranges::find(ids, plan.ids[role]) - ids.begin());
    if (std::bit_cast<std::uintptr_t>(addresses[role]) % 16 != 0)
      return CUDNN_STATUS_BAD_PARAM_MISALIGNED_POINTER;
  }
  enqueue(*reinterpret_cast<cudaStream_t*>(handle),
          [addresses, convolution = plan.convolution, engine = plan.engine,
           workspace = pack.one<void*>(CUDNN_ATTR_VARIANT_PACK_WORKSPACE)] {
            std::memset(reveal(workspace, workspace_of(engine)), 0xFF, workspace_of(engine));
            convolution.run(addresses,
                            engine == Engine::tensor_core && convolution.dtype == DType::f32);
          });
  return CUDNN_STATUS_SUCCESS;
}
}

}  // namespace tilewise::emulator
