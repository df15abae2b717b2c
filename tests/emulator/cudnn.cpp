#include <cudnn.h>
#include <dlfcn.h>

#include <algorithm>
#include <bit>
#include <cstring>
#include <map>
#include <memory>

#include <fmt/format.h>

#include "emulator/convolution.hpp"

namespace tilewise::emulator {
namespace {

// The real cuDNN checks every descriptor, suggests engines and makes plans, all of which it can do
// for a description of a GPU. Only running a plan is emulated.

using Name = cudnnBackendAttributeName_t;

#define TW_REAL(function) \
  reinterpret_cast<decltype(&(function))>(dlsym(dlopen("libcudnn.so.9", RTLD_NOW), #function))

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
  /// From the operation on, each descriptor takes these over from the one that it refers to.
  Convolution convolution{};
  std::array<std::int64_t, 3> ids{};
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
}

/// An H100, or an A100.
cudnnBackendDescriptor_t describe_card() {
  const bool is_hopper = setting("ARCHITECTURE", 90) == 90;
  const std::string json = fmt::format(
      R"({{"deviceVer": {}, "multiProcessorCount": {}, "maxSharedMemoryPerBlockOptin": {},
      "deviceName": "emulated", "driverVer": {}, "cudaDeviceId": 0, "pciDeviceId": 0,
      "maxGridSize": [2147483647, 65535, 65535], "maxBlockSize": [1024, 1024, 64], "warpSize": 32,
      "regsPerBlock": 65536, "maxRegistersPerSM": 65536, "maxCtasPerSM": 32,
      "maxThreadsPerBlock": 1024, "maxThreadsPerSM": 2048, "maxSharedMemoryPerBlock": 49152,
      "reservedSharedMemoryPerBlock": 1024, "isTccDriver": 0, "supportCoopLaunch": 1,
      "totalGlobalMem": 85000000000, "smClockRateKHz": 1500000, "memClockRateKHz": 2000000,
      "memoryBusWidth": 5120, "l2CacheSize": 41943040}})",
      is_hopper ? 900 : 800, is_hopper ? 132 : 108, is_hopper ? 232448 : 166912, CUDA_VERSION);
  cudnnBackendDescriptor_t card = nullptr;
  require(
      TW_REAL(cudnnBackendCreateDescriptor)(CUDNN_BACKEND_DEVICEPROP_DESCRIPTOR, &card) == 0 &&
          TW_REAL(cudnnBackendSetAttribute)(card, CUDNN_ATTR_DEVICEPROP_JSON_REPRESENTATION,
                                            CUDNN_TYPE_CHAR, std::ssize(json), json.data()) == 0 &&
          TW_REAL(cudnnBackendFinalize)(card) == 0,
      "cuDNN refuses the description of a GPU");
  return card;
}

cudnnStatus_t name_card(const Descriptor& descriptor, Name name) {
  static const cudnnBackendDescriptor_t card = describe_card();
  return TW_REAL(cudnnBackendSetAttribute)(descriptor.real, name, CUDNN_TYPE_BACKEND_DESCRIPTOR, 1,
                                           static_cast<const void*>(&card));
}

template <class T>
std::vector<T> fetch(cudnnBackendDescriptor_t handle, Name name, cudnnBackendAttributeType_t type,
                     std::vector<T> room) {
  std::int64_t found = 0;
  require(cudnnBackendGetAttribute(handle, name, type, std::ssize(room), &found,
                                   static_cast<void*>(room.data())) == 0,
          "cuDNN withholds an attribute");
  room.resize(found);
  return room;
}

struct Engine {
  Index number;
  std::vector<cudnnBackendNumericalNote_t> notes;
};

Engine engine_of(const Descriptor& plan) {
  cudnnBackendDescriptor_t engine = nullptr;
  require(cudnnBackendCreateDescriptor(CUDNN_BACKEND_ENGINE_DESCRIPTOR, &engine) == 0, "no engine");
  fetch(plan.one<void*>(CUDNN_ATTR_EXECUTION_PLAN_ENGINE_CONFIG), CUDNN_ATTR_ENGINECFG_ENGINE,
        CUDNN_TYPE_BACKEND_DESCRIPTOR, std::vector{engine});
  Engine found{fetch(engine, CUDNN_ATTR_ENGINE_GLOBAL_INDEX, CUDNN_TYPE_INT64, Shape(1))[0],
               fetch(engine, CUDNN_ATTR_ENGINE_NUMERICAL_NOTE, CUDNN_TYPE_NUMERICAL_NOTE,
                     std::vector<cudnnBackendNumericalNote_t>(CUDNN_NUMERICAL_NOTE_TYPE_COUNT))};
  cudnnBackendDestroyDescriptor(engine);
  return found;
}

}  // namespace

extern "C" {

size_t cudnnGetVersion() {
  return setting("CUDNN_VERSION", static_cast<Index>(TW_REAL(cudnnGetVersion)()));
}

cudnnStatus_t cudnnCreate(cudnnHandle_t* handle) {
  current_gpu();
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
  return TW_REAL(cudnnBackendCreateDescriptor)(kind, &descriptor->real);
}

cudnnStatus_t cudnnBackendDestroyDescriptor(cudnnBackendDescriptor_t handle) {
  const std::unique_ptr<Descriptor> descriptor(&descriptor_of(handle));
  return TW_REAL(cudnnBackendDestroyDescriptor)(descriptor->real);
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
    inherit(descriptor, part);
    values = static_cast<const void*>(&part.real);
  }
  if (name == CUDNN_ATTR_OPERATIONGRAPH_HANDLE) return CUDNN_STATUS_SUCCESS;
  if (name == CUDNN_ATTR_EXECUTION_PLAN_HANDLE)
    return name_card(descriptor, CUDNN_ATTR_EXECUTION_PLAN_DEVICEPROP);
  return TW_REAL(cudnnBackendSetAttribute)(descriptor.real, name, type, count, values);
}

cudnnStatus_t cudnnBackendFinalize(cudnnBackendDescriptor_t handle) {
  Descriptor& descriptor = descriptor_of(handle);
  if (result_of(descriptor.kind) >= 0) read_operation(descriptor);
  if (descriptor.kind == CUDNN_BACKEND_ENGINEHEUR_DESCRIPTOR) {
    if (!has_engines(descriptor.convolution)) return CUDNN_STATUS_NOT_SUPPORTED;
    require(name_card(descriptor, CUDNN_ATTR_ENGINEHEUR_DEVICEPROP) == 0,
            "heuristics take no card");
  }
  return TW_REAL(cudnnBackendFinalize)(descriptor.real);
}

cudnnStatus_t cudnnBackendGetAttribute(cudnnBackendDescriptor_t handle, Name name,
                                       cudnnBackendAttributeType_t type, int64_t room,
                                       int64_t* found, void* values) {
  const Descriptor& descriptor = descriptor_of(handle);
  std::vector<cudnnBackendDescriptor_t> parts;
  for (Index i = 0; i < room && type == CUDNN_TYPE_BACKEND_DESCRIPTOR; ++i) {
    Descriptor& part = descriptor_of(static_cast<cudnnBackendDescriptor_t*>(values)[i]);
    inherit(part, descriptor);
    parts.push_back(part.real);
  }
  return TW_REAL(cudnnBackendGetAttribute)(
      descriptor.real, name, type, room, found,
      parts.empty() ? values : static_cast<void*>(parts.data()));
}

cudnnStatus_t cudnnBackendExecute(cudnnHandle_t handle, cudnnBackendDescriptor_t plan_handle,
                                  cudnnBackendDescriptor_t pack_handle) {
  count("convolutions");
  const Descriptor& plan = descriptor_of(plan_handle);
  const Descriptor& pack = descriptor_of(pack_handle);
  const auto [engine, notes] = engine_of(plan);
  count(fmt::format("{}_engine_{}",
                    std::array{"data", "filter", "forward"}[plan.convolution.result], engine));
  require(std::ranges::count(notes, CUDNN_NUMERICAL_NOTE_NONDETERMINISTIC) == 0,
          "a nondeterministic convolution");
  const bool is_tf32 = plan.convolution.dtype == DType::f32 &&
                       std::ranges::count(notes, CUDNN_NUMERICAL_NOTE_TENSOR_CORE) > 0;
  const Index bytes =
      fetch(plan_handle, CUDNN_ATTR_EXECUTION_PLAN_WORKSPACE_SIZE, CUDNN_TYPE_INT64, Shape(1))[0];
  const auto ids = pack.list<Index>(CUDNN_ATTR_VARIANT_PACK_UNIQUE_IDS);
  std::array<void*, 3> addresses{};
  for (int role = 0; role < 3; ++role) {
    addresses[role] = pack.list<void*>(CUDNN_ATTR_VARIANT_PACK_DATA_POINTERS)
                          .at(std::ranges::find(ids, plan.ids[role]) - ids.begin());
    if (std::bit_cast<std::uintptr_t>(addresses[role]) % 16 != 0)
      return CUDNN_STATUS_BAD_PARAM_MISALIGNED_POINTER;
    require(gpu_of(addresses[role]) == current_gpu(), "a convolution uses another GPU's memory");
  }
  enqueue(*reinterpret_cast<cudaStream_t*>(handle),
          [=, convolution = plan.convolution,
           workspace = pack.one<void*>(CUDNN_ATTR_VARIANT_PACK_WORKSPACE)] {
            std::memset(reveal(workspace, bytes), 0xFF, bytes);
            convolution.run(addresses, is_tf32);
          });
  return CUDNN_STATUS_SUCCESS;
}
}

}  // namespace tilewise::emulator
